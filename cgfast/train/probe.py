"""The fast linear probe: the backbone runs once, and logistic regression is fitted to its features."""

import warnings
from typing import Any

import numpy as np
import torch

from cgfast.data.splits import partition
from cgfast.loading.pooling import over_views
from cgfast.loading.views import views_of
from cgfast.models.inference import Frozen
from cgfast.models.network import Network
from cgfast.terminal import Progress
from cgfast.train.recipes import Recipe
from cgfast.train.selection import Part

STRENGTHS = (1e-3, 1e-2, 1e-1, 1.0)  # of the data against the penalty; as weights, for scikit-learn has renamed its C
FOLDS = 3

Features = dict[int, np.ndarray]
"""By sample, a row a view. Folds of one backbone share it."""


def extract(frozen: Frozen, part: Part, recipe: Recipe, known: Features) -> list[np.ndarray]:
    def views(index: int) -> tuple[int, np.ndarray]:
        return index, views_of(part.data.image(index), recipe.size, recipe.crop, recipe.scoring)

    def features(crops: np.ndarray) -> np.ndarray:
        return frozen.features(torch.from_numpy(crops).permute(0, 3, 1, 2)).cpu().numpy()

    missing = [index for index in part.indices.tolist() if index not in known]
    with Progress("features", len(missing)) as progress:
        for index, rows in over_views(missing, views, features, 4 * frozen.batch_size(recipe.size)):
            assert rows is not None
            known[index] = rows
            progress.advance()
    return [known[index] for index in part.indices.tolist()]


def fit_head(
    network: Network, features: list[np.ndarray], labels: np.ndarray, groups: np.ndarray, seed: int
) -> dict[str, Any]:
    """Fit `network.fc`, weighing classes equally, with the penalty that grouped folds of these images prefer."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    views = [len(rows) for rows in features]
    x, y = np.concatenate(features), labels.repeat(views)
    mean, std = x.mean(0), np.sqrt(x.var(0) + 1e-5)
    x = (x - mean) / std
    weights = (len(labels) / len(np.unique(labels)) / np.bincount(labels)[labels] / views).repeat(views)
    folds = partition(labels, groups, [1] * FOLDS, seed).repeat(views)

    def losses(model: Any, rows: np.ndarray) -> np.ndarray:
        return -np.log(model.predict_proba(x[rows])[np.arange(rows.sum()), y[rows]].clip(min=1e-12))

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        totals = np.zeros(len(STRENGTHS))
        for held in (folds == fold for fold in np.unique(folds)):
            if len(np.unique(y[~held])) == network.fc.out_features:
                model = LogisticRegression(warm_start=True, tol=1e-3)
                for number, strength in enumerate(STRENGTHS):
                    model.fit(x[~held], y[~held], strength * weights[~held])
                    totals[number] += losses(model, held) @ weights[held]
        strength = STRENGTHS[totals.argmin() if totals.any() else 1]
        model = LogisticRegression(max_iter=300).fit(x, y, strength * weights)

    # For two classes scikit-learn keeps only the difference of the logits.
    signs = np.array([[-0.5], [0.5]]) if network.fc.out_features == 2 else np.eye(network.fc.out_features)
    head = {"weight": signs @ model.coef_, "bias": signs @ model.intercept_}
    network.fc.load_state_dict({key: torch.from_numpy(value) for key, value in head.items()})
    network.absorb_standardisation(torch.from_numpy(mean), torch.from_numpy(std))
    loss = np.average(losses(model, np.ones(len(y), bool)), weights=weights)
    return {"loss": float(loss), "accuracy": float(model.score(x, y)), "inverse_penalty": strength}
