"""Running a model over every view of many images: threads make the views while the model takes them in batches."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing

import numpy as np

from cgfast.machine import cores, ordered_map


def over_views[T, Info](
    items: Iterable[T],
    prepare: Callable[[T], tuple[Info, np.ndarray | None]],
    model: Callable[[np.ndarray], np.ndarray],
    batch_size: int,
    threads: int | None = None,
) -> Generator[tuple[Info, np.ndarray | None], None, None]:
    """For each item in order, what `prepare` said of it and the model's rows for its views (None if it had none)."""
    waiting: list[tuple[Info, np.ndarray | None]] = []

    def flush() -> Iterable[tuple[Info, np.ndarray | None]]:
        views = [each for _, each in waiting if each is not None]
        rows = iter(np.split(model(np.concatenate(views)), np.cumsum([len(each) for each in views])) if views else ())
        done = [(info, None if each is None else next(rows)) for info, each in waiting]
        waiting.clear()
        return done

    threads = threads or cores()
    with closing(ordered_map(prepare, items, threads, ahead=max(2, min(batch_size, 64) // threads))) as prepared:
        count = 0
        for info, views in prepared:
            waiting.append((info, views))
            count += 1 if views is None else len(views)
            if count >= batch_size:
                yield from flush()
                count = 0
    yield from flush()
