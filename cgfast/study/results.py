"""A cell's results.json."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from cgfast.evaluation.metrics import Scores
from cgfast.log import log
from cgfast.runs.card import Sampling
from cgfast.runs.stored import DamagedError, read_object, typed, write_object

Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class CellResults:
    """What the tables take from it."""

    accuracy: Share
    balanced_accuracy: Share
    auc: Share | None
    sampling: Sampling


def write_results(path: Path, scores: Scores, sampling: Sampling) -> None:
    write_object(path, asdict(scores) | {"sampling": asdict(sampling)})


def read_results(path: Path) -> CellResults | None:
    """None for a cell that has not finished."""
    try:
        return typed(read_object(path), CellResults, path) if path.exists() else None
    except DamagedError as error:
        log.warning(f"{error}, so its cell counts as unfinished")
        return None
