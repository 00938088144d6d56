"""The CSV file with a row an image, of an evaluation or a cross-validation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cgfast.data.dataset import Dataset
from cgfast.data.folds import Fold
from cgfast.evaluation.results import Verdicts
from cgfast.files import write_text
from cgfast.log import log
from cgfast.text import csv_text


def write_verdicts(
    path: Path, verdicts: Verdicts, classes: Sequence[str], data: Dataset, folds: Sequence[Fold] = ()
) -> None:
    """In the dataset's order. With `folds`, the verdicts are those of each one's test images in turn."""
    indices = verdicts.indices.tolist()
    columns: dict[str, Sequence[object]] = {
        "path": [data.paths[index] for index in indices],
        "label": [classes[label] for label in verdicts.labels],
        "verdict": [classes[guess] for guess in verdicts.guesses],
    }
    if folds:
        columns["fold"] = [number for number, fold in enumerate(folds) for _ in range(len(fold.test))]
    of_manifest = [(name, [cells[index] for index in indices]) for name, cells in data.catalog.columns.items()]
    for name, cells in [*zip(classes, verdicts.probabilities.T.tolist(), strict=True), *of_manifest]:
        columns[_unused(name, columns)] = cells
    rows = list(zip(*columns.values(), strict=True))
    write_text(path, csv_text([list(columns), *(rows[row] for row in np.argsort(indices, kind="stable"))]))
    log.info(f"wrote {path}")


def _unused(name: str, taken: dict[str, Sequence[object]]) -> str:
    while name in taken:
        name = f"original_{name}"
    return name
