"""One self-contained HTML page about an evaluation. Its template is report.html.jinja."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from cgfast.data.dataset import Dataset
from cgfast.evaluation import charts, summary
from cgfast.evaluation.results import Evaluation
from cgfast.files import write_text
from cgfast.text import printable

MOST_MISTAKES = 12
MOST_CONFUSED_CLASSES = 30
THUMBNAIL_SIDE = 400


@dataclass(frozen=True)
class Mistake:
    path: str
    truth: str
    guess: str
    confidence: float
    thumbnail: str


def write_report(results: Evaluation, data: Dataset, path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cgfast.evaluation", "."),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    with rc_context(charts.PLAIN_TEXT):
        curves = _chart_url(charts.roc_and_calibration(results))
        sweep = _chart_url(charts.robustness(results)) if results.robustness else None
    page = templates.get_template("report.html.jinja").render(
        results=results,
        summary=summary,
        shows_confusion=len(results.classes) <= MOST_CONFUSED_CLASSES,
        curves=curves,
        sweep=sweep,
        mistakes=_worst_mistakes(results, data),
    )
    write_text(path, page + "\n")


def _data_url(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _chart_url(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="svg")
    return _data_url(file, "svg+xml")


def _worst_mistakes(results: Evaluation, data: Dataset) -> list[Mistake]:
    verdicts, classes = results.verdicts, results.classes
    wrong = np.flatnonzero(verdicts.guesses != verdicts.labels)
    worst_first = wrong[np.argsort(verdicts.probabilities[wrong, verdicts.labels[wrong]])]
    mistakes = []
    for row in worst_first[:MOST_MISTAKES]:
        index, label, guess = verdicts.indices[row], verdicts.labels[row], verdicts.guesses[row]
        thumbnail = Image.fromarray(data.image(index))
        thumbnail.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        thumbnail.save(file := io.BytesIO(), "JPEG", quality=80)
        confidence = verdicts.probabilities[row, guess]
        mistakes.append(Mistake(data.paths[index], classes[label], classes[guess], confidence, _data_url(file, "jpeg")))
    return mistakes
