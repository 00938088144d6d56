"""The probe: a linear head on a frozen backbone's features, with a penalty that held-out images choose."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from cgfast.data.splits import partition
from cgfast.data.subsets import Subset
from cgfast.evaluation.calibration import Judged, fit_temperature, with_temperature
from cgfast.models.inference import head_probabilities
from cgfast.models.network import Weights, absorb_standardisation
from cgfast.runs.metrics import Metrics
from cgfast.train.features import Features
from cgfast.train.plan import Plan

# Of the data against the penalty. They go in as weights, for scikit-learn has renamed its C.
LOGISTIC_STRENGTHS = (1e-3, 1e-2, 1e-1, 1.0)
SQUARES_STRENGTHS = (0.3, 1.0, 3.0, 10.0)
SQUARES_SCALE = 12  # from scores of about 0 and 1 to logits that need a temperature of about 1
FOLDS = 3
SOURCE = "source"


@dataclass(frozen=True)
class Probe:
    head: Weights
    """fc.weight and fc.bias."""
    metrics: Metrics
    held_out: Judged | None
    """To calibrate on: each training image, as a head judged it that had seen neither it nor, if known, its source."""


@dataclass(frozen=True)
class _Rows:
    """A row a view."""

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Rows":
        return _Rows(self.features[chosen], self.labels[chosen], self.weights[chosen])

    def probabilities(self, head: Weights) -> np.ndarray:
        return head_probabilities(torch.from_numpy(self.features), head).numpy()

    def loss(self, probabilities: np.ndarray) -> float:
        truth = probabilities[np.arange(len(self.labels)), self.labels]
        return float(np.average(-np.log(truth.clip(min=1e-12)), weights=self.weights))


Fitter = Callable[[_Rows, Sequence[float]], Iterator[Weights]]
"""Gives a head for each strength."""


def fit_probe(plan: Plan, features: Features) -> Probe:
    recipe, images, classes = plan.probe, plan.train, len(plan.classes)
    assert recipe is not None
    labels, own = images.labels_as(plan.classes), features.of(images)
    copied, copies = features.of_degraded(images) if recipe.degrade else (np.zeros(0, int), [])
    views = np.array([len(rows) for rows in (*own, *copies)])
    image_of_row = np.concatenate([np.arange(len(images)), copied]).repeat(views)

    stacked = np.concatenate([*own, *copies])
    mean, std = stacked.mean(0), np.sqrt(stacked.var(0) + 1e-5)
    weights = len(labels) / classes / np.bincount(labels)[labels] if recipe.balanced else np.ones(len(labels))
    rows = _Rows((stacked - mean) / std, labels[image_of_row], weights[image_of_row] / views.repeat(views))

    fit, strengths = (_squares, SQUARES_STRENGTHS) if recipe.least_squares else (_logistic, LOGISTIC_STRENGTHS)
    folds, by_source = _inner_folds(images, labels, plan.seed)
    calibrates = by_source or recipe.least_squares
    strength, held_out = _best_strength(fit, strengths, rows, folds[image_of_row], calibrates)
    (head,) = fit(rows, [strength])

    fitted = rows.probabilities(head)
    accuracy = float((fitted.argmax(1) == rows.labels).mean())
    metrics = Metrics(step=1, loss=rows.loss(fitted), accuracy=accuracy, inverse_penalty=strength)
    absorb_standardisation(head["fc.weight"], head["fc.bias"], torch.from_numpy(mean), torch.from_numpy(std))
    if held_out is None or not calibrates:
        return Probe(head, metrics, None)
    return Probe(head, metrics, Judged(_mean_by_image(held_out, views)[: len(images)], labels))


def score_features(features: list[np.ndarray], head: Weights) -> np.ndarray:
    """A row of probabilities an image, before calibration."""
    rows = head_probabilities(torch.from_numpy(np.concatenate(features)), head).numpy()
    return _mean_by_image(rows, np.array([len(each) for each in features]))


def _mean_by_image(rows: np.ndarray, views: np.ndarray) -> np.ndarray:
    return np.add.reduceat(rows, np.cumsum(views) - views) / views[:, None]


def _inner_folds(images: Subset, labels: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
    """Each image's fold, and whether they are by source: they are, if every class has other sources to learn from."""
    if SOURCE in images.data.catalog.columns:
        folds = partition(labels, images.units(SOURCE), [1] * FOLDS, seed)
        if all(len(np.unique(folds[labels == label])) > 1 for label in np.unique(labels)):
            return folds, True
    return partition(labels, images.group_numbers, [1] * FOLDS, seed), False


def _best_strength(
    fit: Fitter, strengths: Sequence[float], rows: _Rows, folds: np.ndarray, calibrates: bool
) -> tuple[float, np.ndarray | None]:
    """With the held-out probabilities of every row at that strength, unless a fold left a class untrained."""
    classes = len(np.unique(rows.labels))
    probabilities, is_scored = np.zeros((len(strengths), len(folds), classes)), np.zeros(len(folds), bool)
    for fold in np.unique(folds):
        is_held = folds == fold
        train, held = rows.take(~is_held), rows.take(is_held)
        if len(np.unique(train.labels)) == classes:
            probabilities[:, is_held] = [held.probabilities(head) for head in fit(train, strengths)]
            is_scored |= is_held
    if not is_scored.any():
        return strengths[1], None
    scored, losses = rows.take(is_scored), []
    for each in probabilities[:, is_scored]:
        losses.append(scored.loss(with_temperature(each, fit_temperature(each, scored.labels) if calibrates else None)))
    best = int(np.argmin(losses))
    return strengths[best], probabilities[best] if is_scored.all() else None


def _logistic(rows: _Rows, strengths: Sequence[float]) -> Iterator[Weights]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    is_search = len(strengths) > 1
    model = LogisticRegression(warm_start=True, tol=1e-3) if is_search else LogisticRegression(max_iter=300)
    for strength in strengths:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(rows.features, rows.labels, strength * rows.weights)
        weight, bias = model.coef_, model.intercept_
        if len(weight) == 1:  # of two classes, scikit-learn keeps only the difference of the logits
            weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
        yield _head(weight, bias)


def _squares(rows: _Rows, strengths: Sequence[float]) -> Iterator[Weights]:
    """Ridge regression. Where the classes lie far apart, it heeds every image, and logistic regression only a few."""
    from sklearn.linear_model import Ridge

    classes, width = rows.labels.max() + 1, rows.features.shape[1]
    targets = SQUARES_SCALE * np.eye(classes, dtype=np.float32)[rows.labels]
    for strength in strengths:
        model = Ridge(alpha=width).fit(rows.features, targets, strength * rows.weights)
        yield _head(model.coef_, model.intercept_)


def _head(weight: np.ndarray, bias: np.ndarray) -> Weights:
    return {"fc.weight": torch.tensor(weight).float().contiguous(), "fc.bias": torch.tensor(bias).float()}
