"""Charts of scores, for the report and a baseline's figures."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from cgfast.evaluation.metrics import Scores
from cgfast.evaluation.results import Evaluation, Verdicts
from cgfast.text import printable

MOST_CURVES = 10
PLAIN_TEXT: Any = {"text.parse_math": False}
"""For `rc_context`, so that a dollar sign in a class's name starts no formula."""


def draw_roc(axes: Any, scores: Scores, verdicts: Verdicts) -> None:
    axes.set(title="ROC, each class against the rest", xlabel="false-alarm rate", ylabel="detection rate")
    if scores.auc is None:
        return
    for label in np.unique(verdicts.labels)[:MOST_CURVES]:
        name = scores.classes[label]
        false_alarms, detections, _ = roc_curve(verdicts.labels == label, verdicts.probabilities[:, label])
        # The space keeps matplotlib from hiding a name that starts with an underscore.
        axes.plot(false_alarms, detections, label=f" {printable(name)} (AUC {scores.by_class[name].auc:.3f})")
    axes.legend(loc="lower right", fontsize="small")


def roc_and_calibration(results: Evaluation) -> list[Figure]:
    """A figure each, so that a narrow page can stack them."""
    figures = [Figure(figsize=(4.75, 4), layout="constrained") for _ in range(2)]
    roc, calibration = (figure.subplots() for figure in figures)
    draw_roc(roc, results, results.verdicts)
    bins = results.calibration.bins
    calibration.plot([each.confidence for each in bins], [each.accuracy for each in bins], marker="o")
    calibration.set(title="Calibration", xlabel="confidence", ylabel="accuracy")
    for axes in (roc, calibration):
        axes.plot((0, 1), (0, 1), ":", color="grey")
    return figures


def robustness(results: Evaluation) -> Figure:
    figure = Figure(figsize=(9.5, 2.8), layout="constrained")
    for axes, change in zip(figure.subplots(1, 3, sharey=True), ("JPEG quality", "rescale", "noise"), strict=True):
        rows = [row for row in results.robustness if row.change == change]
        axes.plot([row.level for row in rows], [row.balanced_accuracy for row in rows], marker="o")
        axes.axhline(results.balanced_accuracy, linestyle=":", color="grey")
        axes.set(xlabel=change, ylim=(0, 1.02))
    figure.axes[0].set_ylabel("balanced accuracy\n(dotted: unchanged)")
    return figure
