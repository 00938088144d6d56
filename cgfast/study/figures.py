"""The five figures of Rezende et al. for one classifier, on one sheet."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from cgfast.baselines import svm
from cgfast.baselines.classifiers import Fitted, fit
from cgfast.data.splits import take_fraction
from cgfast.evaluation.metrics import measure
from cgfast.evaluation.report import draw_roc
from cgfast.files import atomic
from cgfast.seeds import permutation
from cgfast.text import printable
from cgfast.train.folds import Folds
from cgfast.train.selection import Part

LEARNING_SHARES = (0.1, 0.25, 0.5, 1.0)
MOST_EMBEDDED = 2000


def _learning_curve(axes: Any, name: str, features: np.ndarray, folds: Folds, classes: list[str], seed: int) -> None:
    """On the first fold: each point has a grid search of its own, which all five would make slow."""
    train, test = next(iter(folds.values()))
    sizes, scores = [], []
    for share in LEARNING_SHARES:
        part = train.take(take_fraction(train.labels, train.group_numbers(), share, seed))
        fitted = fit(name, features[part.indices], part.labels_as(classes), part.group_numbers(), seed)
        sizes.append(len(part))
        scores.append(
            [(fitted.probabilities(features[p.indices]).argmax(1) == p.labels_as(classes)).mean() for p in (part, test)]
        )
    axes.plot(sizes, scores, marker="o", label=["training", "held out"])
    axes.set(title="Learning curve (first fold)", xlabel="training images", ylabel="accuracy")
    axes.legend()


def _confusion(axes: Any, counts: np.ndarray, names: list[str]) -> None:
    axes.imshow(counts / counts.sum(1, keepdims=True), cmap="Blues", vmin=0, vmax=1.6)
    for (row, column), count in np.ndenumerate(counts) if len(names) <= 12 else ():
        axes.text(column, row, count, ha="center", va="center")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion matrix", xlabel="judged", ylabel="true")


def _grid(axes: Any, grid: np.ndarray) -> None:
    axes.figure.colorbar(axes.imshow(grid, aspect="auto"), label="accuracy")
    axes.set_yticks(range(len(svm.COSTS)), [f"{np.log10(cost):.0f}" for cost in svm.COSTS])
    gammas = [f"{np.log10(gamma):.0f}" for gamma in svm.GAMMAS] if grid.shape[1] > 1 else ["linear"]
    axes.set_xticks(range(len(gammas)), gammas)
    axes.set(title="Grid search", xlabel="log10 gamma", ylabel="log10 C")


def _embedding(axes: Any, features: np.ndarray, labels: np.ndarray, names: list[str], seed: int) -> None:
    from sklearn.manifold import TSNE

    chosen = permutation(len(labels), seed)[:MOST_EMBEDDED]
    points = TSNE(perplexity=min(30, (len(chosen) - 1) / 3), random_state=0).fit_transform(features[chosen])
    for label, name in enumerate(names):
        axes.scatter(*points[labels[chosen] == label].T, s=8, label=f" {name}")
    axes.set(title="t-SNE of the features", xticks=(), yticks=())
    axes.legend(fontsize="small")


def draw(
    path: Path,
    fitted: Fitted,
    features: np.ndarray,
    everything: Part,
    by_fold: list[np.ndarray],
    folds: Folds,
    seed: int,
) -> None:
    classes = everything.classes()
    labels, names = everything.labels_as(classes), [printable(name) for name in classes]
    tested = labels[np.concatenate([test.indices for _, test in folds.values()])]
    results = measure(classes, tested, probabilities := np.concatenate(by_fold))
    with rc_context({"text.parse_math": False}), atomic(path) as partial:
        figure = Figure(figsize=(14, 8.5), layout="constrained")
        figure.suptitle(fitted.name)
        panels = (figure.add_subplot(2, 3, number) for number in range(1, 6))
        draw_roc(next(panels), results, tested, probabilities)
        _learning_curve(next(panels), fitted.name, features, folds, classes, seed)
        _confusion(next(panels), np.array(results["confusion"]), names)
        _embedding(next(panels), features, labels, names, seed)
        if "grid" in fitted.state:
            _grid(next(panels), fitted.state["grid"])
        figure.savefig(partial, format="png")
