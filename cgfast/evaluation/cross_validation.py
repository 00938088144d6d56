"""The one cross-validation, of training, baselines and studies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cgfast.data.folds import Fold
from cgfast.data.subsets import Subset
from cgfast.evaluation.metrics import Scores, measure
from cgfast.evaluation.results import Verdicts

Learner = Callable[[int, Fold], np.ndarray]
"""Learns from the training images of a numbered fold, and returns its probabilities for the test images."""


@dataclass(frozen=True)
class FoldResults:
    together: Scores
    """Of all the test images as one set."""
    by_fold: list[Scores]
    verdicts: Verdicts


def cross_validate(folds: Sequence[Fold], learn: Learner) -> FoldResults:
    """The folds have the same classes, and their test images are of one dataset."""
    classes = folds[0].train.classes()
    probabilities = [learn(number, fold) for number, fold in enumerate(folds)]

    def score(tests: Subset, rows: np.ndarray) -> Scores:
        return measure(classes, tests.labels_as(classes), rows, tests.units(folds[0].group_by))

    tests = Subset(folds[0].test.data, np.concatenate([fold.test.indices for fold in folds]))
    rows = np.concatenate(probabilities)
    by_fold = [score(fold.test, own) for fold, own in zip(folds, probabilities, strict=True)]
    together = score(tests, rows) if len(folds) > 1 else by_fold[0]
    return FoldResults(together, by_fold, Verdicts(tests.indices, tests.labels_as(classes), rows, rows.argmax(1)))
