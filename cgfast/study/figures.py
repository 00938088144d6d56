"""The five figures of Rezende et al. for one classifier, on one sheet."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from cgfast.baselines import svm
from cgfast.baselines.classifiers import Fitted, fit_subset
from cgfast.data.folds import Fold
from cgfast.data.subsets import Subset
from cgfast.evaluation.charts import PLAIN_TEXT, draw_roc
from cgfast.evaluation.cross_validation import FoldResults
from cgfast.files import atomic
from cgfast.seeds import permutation
from cgfast.text import printable

LEARNING_SHARES = (0.1, 0.25, 0.5, 1.0)
MOST_EMBEDDED = 2000


def _learning_curve(axes: Any, classifier: str, features: np.ndarray, fold: Fold, seed: int) -> None:
    """On one fold: each point has a grid search of its own, which all five would make slow."""
    classes = fold.train.classes()

    def accuracy(fitted: Fitted, images: Subset) -> float:
        return (fitted.probabilities(features[images.indices]).argmax(1) == images.labels_as(classes)).mean()

    sizes, scores = [], []
    for share in LEARNING_SHARES:
        train = fold.train.fraction(share, seed)
        fitted = fit_subset(classifier, features, train, seed)
        sizes.append(len(train))
        scores.append([accuracy(fitted, train), accuracy(fitted, fold.test)])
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
    path: Path, fitted: Fitted, features: np.ndarray, everything: Subset, fold: Fold, scores: FoldResults, seed: int
) -> None:
    classes, confusion = scores.together.classes, scores.together.confusion
    names = [printable(name) for name in classes]
    with rc_context(PLAIN_TEXT), atomic(path) as partial:
        figure = Figure(figsize=(14, 8.5), layout="constrained")
        figure.suptitle(fitted.name)
        panels = (figure.add_subplot(2, 3, number) for number in range(1, 6))
        draw_roc(next(panels), scores.together, scores.verdicts)
        _learning_curve(next(panels), fitted.name, features, fold, seed)
        if confusion:
            _confusion(next(panels), np.array(confusion), names)
        _embedding(next(panels), features, everything.labels_as(classes), names, seed)
        if "grid" in fitted.state:
            _grid(next(panels), fitted.state["grid"])
        figure.savefig(partial, format="png")
