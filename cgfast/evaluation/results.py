"""What evaluating and cross-validating return. Their fields are the keys of the commands' JSON."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from cgfast.evaluation.metrics import Scores
from cgfast.runs.card import Sampling

MetadataScore = dict[str, Any]
"""As `cgfast.data.shortcuts.metadata_score` gives it."""


@dataclass(frozen=True, eq=False)
class Verdicts:
    """A row a sample."""

    indices: np.ndarray
    """Of its image in the dataset."""
    labels: np.ndarray
    probabilities: np.ndarray
    guesses: np.ndarray


@dataclass(frozen=True)
class Overlap:
    """How many test images the model has met, and how."""

    training_images: int
    training_groups: int
    validation_images: int
    pretraining_images: int
    """Without their labels."""


@dataclass(frozen=True)
class ChangedScores:
    change: str
    level: float | str
    accuracy: float
    balanced_accuracy: float
    auc: float | None


@dataclass(frozen=True)
class ValueScores:
    """Of the images that have one value in a column."""

    samples: int
    samples_by_class: dict[str, int]
    mistakes: int
    accuracy: float
    balanced_accuracy: float
    """Over the classes that they have: with one, its recall."""
    auc: float | None
    """None with one class."""
    true_class_probability: float
    """The mean, which tells a narrow success from a safe one."""


@dataclass(frozen=True)
class Evaluation(Scores):
    run: str
    data: str
    scoring: str
    calibrated: bool
    threshold: float | None
    sampling: Sampling
    overlap: Overlap | None
    """None if the model's training history is not known in full."""
    metadata_only: MetadataScore | None
    robustness: list[ChangedScores]
    by: str | None
    by_value: dict[str, ValueScores]
    """For each value of the column `by`, the worst first."""
    verdicts: Verdicts = field(repr=False, compare=False)
    """Not in the JSON."""

    def as_json(self) -> dict[str, Any]:
        values = asdict(replace(self, verdicts=None))  # type: ignore[arg-type]
        return {key: value for key, value in values.items() if key != "verdicts"}


@dataclass(frozen=True)
class FoldScores:
    held_out: str
    run: str
    """The name of the fold's folder."""
    samples: int
    accuracy: float
    balanced_accuracy: float
    auc: float | None

    @classmethod
    def of(cls, held_out: str, run: str, scores: Scores) -> Self:
        return cls(held_out, run, scores.samples, scores.accuracy, scores.balanced_accuracy, scores.auc)


@dataclass(frozen=True)
class CrossValidation(Scores):
    """The scores of all the folds' test images together."""

    folds: list[FoldScores]
    paused: bool
    sampling: Sampling
    metadata_only: MetadataScore | None
    by: str | None
    by_value: dict[str, ValueScores]
    """For each value of the column `by`, the worst first."""
