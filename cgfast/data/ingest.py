"""Reading a source's images in order, on threads, into the rows of a dataset."""

from collections.abc import Callable, Container, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cgfast.data.dataset import JPEG, OTHER, RAW, SAMPLE
from cgfast.data.decode import decode
from cgfast.data.jpeg import tiles
from cgfast.data.processing import Processing
from cgfast.data.sources.entries import Entry, Kind
from cgfast.data.store.catalog import RECORD, Catalog, describe
from cgfast.errors import BadImageError, CgfastError
from cgfast.machine import cores, ordered_map
from cgfast.terminal import Progress

DIGEST = list(RECORD.fields or ()).index("digest")


class Prepared(NamedTuple):
    data: Any
    width: int
    height: int
    mode: int
    tiled: bool
    record: tuple[Any, ...]


class Ingested(NamedTuple):
    samples: np.ndarray
    catalog: Catalog
    kept: list[Entry]
    skipped: list[tuple[str, str]]
    """(path, reason)"""


@dataclass(frozen=True)
class Ingester:
    processing: Processing = Processing()  # noqa: RUF009 (frozen)
    raw: bool = False
    jpegtran: str | None = None
    strict: bool = False
    workers: int | None = None

    def prepare(self, data: bytes) -> Prepared:
        source = decode(data)
        image, data = self.processing.apply_to_file(source, data)
        height, width = image.pixels.shape[:2]
        if self.raw or not image.plain_jpeg:
            pixels = image.pixels.reshape(-1)
            return Prepared(pixels, width, height, RAW, False, describe(source, image, pixels))
        tiled = None
        if self.jpegtran and width * height >= tiles.MIN_PIXELS:
            tiled = tiles.add_tiles(self.jpegtran, data, image.plain_jpeg, image.pixels)
        return Prepared(tiled or data, width, height, JPEG, bool(tiled), describe(source, image, tiled or data))

    def _attempt(self, job: tuple[Entry, Callable[[], bytes]]) -> Prepared | str:
        entry, read = job
        try:
            return self.prepare(read())
        except BadImageError as error:
            return str(error)
        except ImportError:
            raise
        except Exception as error:
            raise CgfastError(f"failed on {entry.path}: {type(error).__name__}: {error}") from error

    def run(
        self,
        entries: Sequence[Entry],
        classes: list[str],
        title: str,
        store: Callable[[np.void, Any], None] | None = None,
        in_order: bool = False,
        taken: Container[int] = (),
    ) -> Ingested:
        """Decode every entry in full, and hand those that are sound, and whose digest is not `taken`, to `store`."""
        classes = classes if entries[0].label else []
        numbers = {name: number for number, name in enumerate(classes)}
        samples, records = np.zeros(len(entries), SAMPLE), np.zeros(len(entries), RECORD)
        kept: list[Entry] = []
        skipped, tiled = [], 0
        jobs = ((entry, _read_now(entry) if in_order else entry.read) for entry in entries)
        results = ordered_map(self._attempt, jobs, self.workers or cores() + 1)  # one more, for the waits on disks
        with closing(results), Progress(title, len(entries)) as progress:
            for entry, result in zip(entries, results, strict=True):
                progress.advance()
                if isinstance(result, str):
                    if self.strict:
                        raise CgfastError(f"cannot use {entry.path}: {result} (without --strict it would be skipped)")
                    skipped.append((entry.path, result))
                    continue
                if result.record[DIGEST] in taken:
                    skipped.append((entry.path, "has the same pixels as an image of an earlier split"))
                    continue
                row, label = len(kept), numbers.get(entry.label, -1)
                samples[row] = 0, len(result.data), label, 0, result.width, result.height, result.mode
                records[row] = result.record
                if store:
                    store(samples[row], result.data)
                kept.append(entry)
                tiled += result.tiled
        if not kept:
            raise CgfastError(f"no usable image among {len(entries):,}; the first, {skipped[0][0]}: {skipped[0][1]}")
        keys = sorted({key for entry in kept for key in entry.columns or ()})
        columns = {key: [(entry.columns or {}).get(key, "") for entry in kept] for key in keys}
        paths = [entry.path for entry in kept]
        catalog = Catalog(classes, paths, columns, self.processing, {"tiled": tiled}, records=records[: len(kept)])
        return Ingested(samples[: len(kept)], catalog, kept, skipped)


def listing(entries: Sequence[Entry], classes: list[str]) -> Ingested:
    """The same rows without reading a file, so with no sizes, records or columns."""
    kept = [entry for entry in entries if entry.kind is Kind.IMAGE]
    classes = classes if kept[0].label else []
    numbers, samples = {name: number for number, name in enumerate(classes)}, np.zeros(len(kept), SAMPLE)
    samples["label"], samples["mode"] = [numbers.get(entry.label, -1) for entry in kept], OTHER
    skipped = [(entry.path, entry.problem) for entry in entries if entry.kind is Kind.UNREADABLE]
    return Ingested(samples, Catalog(classes, [entry.path for entry in kept]), kept, skipped)


def _read_now(entry: Entry) -> Callable[[], bytes]:
    try:
        data = entry.read()
    except BadImageError:
        return entry.read  # fails again, where failures are handled
    return lambda: data
