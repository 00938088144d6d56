"""The fast linear probe: the backbone runs once, and logistic regression is fitted to its features."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cgfast.data.splits import partition
from cgfast.data.subsets import Subset
from cgfast.errors import CgfastError
from cgfast.loading.pooling import over_views
from cgfast.loading.views import views_of
from cgfast.models.inference import Frozen
from cgfast.models.network import Network
from cgfast.progress import Progress
from cgfast.runs.metrics import Metrics
from cgfast.train.plan import ProbePlan

STRENGTHS = (1e-3, 1e-2, 1e-1, 1.0)  # of the data against the penalty; as weights, for scikit-learn has renamed its C
FOLDS = 3

Features = dict[int, np.ndarray]
"""By sample, a row a view. Folds of one backbone share it."""


@dataclass(frozen=True)
class _Rows:
    """A row a view."""

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Rows":
        return _Rows(self.features[chosen], self.labels[chosen], self.weights[chosen])

    def loss(self, model: Any) -> float:
        """The weighted sum."""
        truth = model.predict_proba(self.features)[np.arange(len(self.labels)), self.labels]
        return float(-np.log(truth.clip(min=1e-12)) @ self.weights)


def make_network(plan: ProbePlan) -> Network:
    torch.manual_seed(plan.seed)
    return plan.start.network(len(plan.classes))


def freeze(network: Network, plan: ProbePlan) -> Frozen:
    return Frozen(network.architecture, network.weights(), plan.ranks.device, plan.dtype)


def extract(frozen: Frozen, images: Subset, plan: ProbePlan, known: Features) -> list[np.ndarray]:
    recipe = plan.recipe

    def views(index: int) -> tuple[int, np.ndarray]:
        return index, views_of(images.data.image(index), recipe.size, recipe.crop, recipe.scoring)

    def features(crops: np.ndarray) -> np.ndarray:
        return frozen.features(torch.from_numpy(crops).permute(0, 3, 1, 2)).cpu().numpy()

    missing = [index for index in images.indices.tolist() if index not in known]
    batch_size = recipe.batch_size or 4 * frozen.batch_size(recipe.size)
    with Progress("features", len(missing)) as progress:
        for index, rows in over_views(missing, views, features, batch_size, plan.threads):
            assert rows is not None
            known[index] = rows
            progress.advance()
    return [known[index] for index in images.indices.tolist()]


def fit_head(network: Network, features: list[np.ndarray], plan: ProbePlan) -> Metrics:
    """Fit `network.fc`, with the penalty that grouped folds of the training images prefer."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    labels, classes, views = plan.train.labels_as(plan.classes), len(plan.classes), [len(rows) for rows in features]
    stacked = np.concatenate(features)
    if not np.isfinite(stacked).all():
        raise CgfastError(f"the features of {plan.start.name} are not finite: its weights overflow at this `precision`")
    mean, std = stacked.mean(0), np.sqrt(stacked.var(0) + 1e-5)
    weights = len(labels) / classes / np.bincount(labels)[labels] if plan.recipe.balanced else np.ones(len(labels))
    rows = _Rows((stacked - mean) / std, labels.repeat(views), (weights / views).repeat(views))
    folds = partition(labels, plan.train.group_numbers, [1] * FOLDS, plan.seed).repeat(views)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        strength = _best_strength(rows, folds, classes)
        model = LogisticRegression(max_iter=300).fit(rows.features, rows.labels, strength * rows.weights)

    weight, bias = model.coef_, model.intercept_
    if classes == 2:  # scikit-learn keeps only the difference of the logits
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    network.fc.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    network.absorb_standardisation(torch.from_numpy(mean), torch.from_numpy(std))
    loss, accuracy = rows.loss(model) / rows.weights.sum(), model.score(rows.features, rows.labels)
    return Metrics(step=1, loss=float(loss), accuracy=float(accuracy), inverse_penalty=strength)


def _best_strength(rows: _Rows, folds: np.ndarray, classes: int) -> float:
    from sklearn.linear_model import LogisticRegression

    losses = np.zeros(len(STRENGTHS))
    for fold in np.unique(folds):
        train, held = rows.take(folds != fold), rows.take(folds == fold)
        if len(np.unique(train.labels)) < classes:
            continue
        model = LogisticRegression(warm_start=True, tol=1e-3)
        for number, strength in enumerate(STRENGTHS):
            model.fit(train.features, train.labels, strength * train.weights)
            losses[number] += held.loss(model)
    return STRENGTHS[losses.argmin()] if losses.any() else STRENGTHS[1]
