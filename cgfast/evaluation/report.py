"""One self-contained HTML page about an evaluation. Its template is report.html.jinja."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from cgfast.data.dataset import Dataset
from cgfast.evaluation import charts, summary
from cgfast.evaluation.page import data_url, thumbnail_url, write_page
from cgfast.evaluation.results import Evaluation
from cgfast.runs.card import Card

MOST_MISTAKES = 12
MOST_CONFUSED_CLASSES = 30


@dataclass(frozen=True)
class Mistake:
    path: str
    truth: str
    guess: str
    confidence: float
    thumbnail: str


def write_report(results: Evaluation, data: Dataset, card: Card, path: Path) -> None:
    with rc_context(charts.PLAIN_TEXT):
        roc, calibration = map(_chart_url, charts.roc_and_calibration(results))
        sweep = _chart_url(charts.robustness(results)) if results.robustness else None
    write_page(
        path,
        "report.html.jinja",
        card,
        scoring=results.scoring,
        calibrated=results.calibrated,
        results=results,
        summary=summary,
        shows_confusion=len(results.classes) <= MOST_CONFUSED_CLASSES,
        roc=roc,
        calibration=calibration,
        sweep=sweep,
        mistakes=_worst_mistakes(results, data),
    )


def _chart_url(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="svg")
    return data_url(file, "svg+xml")


def _worst_mistakes(results: Evaluation, data: Dataset) -> list[Mistake]:
    verdicts, classes = results.verdicts, results.classes
    wrong = np.flatnonzero(verdicts.guesses != verdicts.labels)
    worst_first = wrong[np.argsort(verdicts.probabilities[wrong, verdicts.labels[wrong]])]
    mistakes = []
    for row in worst_first[:MOST_MISTAKES]:
        index, label, guess = verdicts.indices[row], verdicts.labels[row], verdicts.guesses[row]
        confidence, thumbnail = verdicts.probabilities[row, guess], thumbnail_url(data.image(index))
        mistakes.append(Mistake(data.paths[index], classes[label], classes[guess], confidence, thumbnail))
    return mistakes
