"""Support vector machines on a kernel that is computed once, with a grid search that shares it."""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from cgfast.machine import cores, ordered_map

COSTS = tuple(10.0**power for power in range(-2, 11))
GAMMAS = tuple(10.0**power for power in range(-9, 4))
LINEAR = 0.0  # as a gamma
MAX_ITERATIONS = 1_000_000  # the grid's far corners may never converge

warnings.filterwarnings("ignore", "Solver terminated early", ConvergenceWarning)


def pairwise(a: np.ndarray, b: np.ndarray, linear: bool) -> np.ndarray:
    """Inner products, or squared distances."""
    products = a @ b.T
    return products if linear else (np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * products).clip(min=0)


def kernel(pairs: np.ndarray, gamma: float) -> np.ndarray:
    return pairs if gamma == LINEAR else np.exp(-gamma * pairs)


def _fit(gram: np.ndarray, labels: np.ndarray, cost: float) -> SVC:
    return SVC(C=cost, kernel="precomputed", max_iter=MAX_ITERATIONS).fit(gram, labels)


def _fold_scores(pairs: np.ndarray, labels: np.ndarray, job: tuple[float, np.ndarray]) -> list[float]:
    gamma, held = job
    train, test = (kernel(pairs[np.ix_(rows, ~held)], gamma) for rows in (~held, held))
    scores: list[float] = []
    for cost in COSTS:
        model = _fit(train, labels[~held], cost)
        scores.append(float((model.predict(test) == labels[held]).mean()))
        if model.fit_status_:  # higher costs would not converge either, and take most of a search's time
            return scores + [np.nan] * (len(COSTS) - len(scores))
        if np.abs(model.dual_coef_).max() < cost:  # no coefficient is at its bound, so a higher one changes nothing
            break
    return scores + scores[-1:] * (len(COSTS) - len(scores))


def grid_search(pairs: np.ndarray, labels: np.ndarray, folds: np.ndarray, gammas: Sequence[float]) -> np.ndarray:
    """Mean accuracy over the folds, COSTS x gammas; NaN beyond a cost at which the solver gave up."""
    tests = [folds == fold for fold in np.unique(folds) if len(np.unique(labels[folds != fold])) > 1]
    if not tests:
        return np.zeros((len(COSTS), len(gammas)))
    jobs = [(gamma, held) for gamma in gammas for held in tests]
    scores = list(ordered_map(partial(_fold_scores, pairs, labels), jobs, cores(), ahead=len(jobs)))
    return np.reshape(scores, (len(gammas), len(tests), -1)).mean(1).T


def fit_svm(x: np.ndarray, labels: np.ndarray, folds: np.ndarray, linear: bool) -> dict[str, np.ndarray]:
    """The best machine of the grid, as arrays: a row of coefficients for each pair of classes."""
    pairs, gammas = pairwise(x, x, linear), (LINEAR,) if linear else GAMMAS
    grid = grid_search(pairs, labels, folds, gammas)
    row, column = np.unravel_index(np.nanargmax(grid), grid.shape)
    model = _fit(kernel(pairs, gammas[column]), labels, COSTS[row])
    owners = labels[model.support_]
    dual = model.dual_coef_
    coefficients = [(owners == i) * dual[j - 1] + (owners == j) * dual[i] for i, j in combinations(model.classes_, 2)]
    sign = -1 if len(model.classes_) == 2 else 1  # scikit-learn turns libsvm's signs round for two classes
    return {
        "vectors": x[model.support_],
        "coefficients": sign * np.array(coefficients),
        "intercepts": sign * model.intercept_,
        "gamma": np.array([gammas[column]]),
        "cost": np.array([COSTS[row]]),
        "grid": grid,
    }


def svm_scores(state: dict[str, np.ndarray], x: np.ndarray, classes: int) -> np.ndarray:
    """Logits: for two classes the margin, and for more each class's votes, with its margins to break ties."""
    gamma = state["gamma"].item()
    margins = (
        kernel(pairwise(x, state["vectors"], gamma == LINEAR), gamma) @ state["coefficients"].T + state["intercepts"]
    )
    if classes == 2:
        return np.hstack([margins, -margins])
    first, second = np.eye(classes)[np.transpose(list(combinations(range(classes), 2)))]
    lead = margins @ (first - second)
    return (margins > 0) @ first + (margins <= 0) @ second + lead / (3 * (np.abs(lead) + 1))
