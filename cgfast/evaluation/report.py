"""One self-contained HTML page about an evaluation."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from cgfast.evaluation import summary
from cgfast.evaluation.evaluate import Evaluation
from cgfast.evaluation.metrics import roc
from cgfast.files import write_text
from cgfast.text import printable

MISTAKES = 12
MOST_CLASSES = 30
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.5rem; margin-bottom: 0 } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child, .headline td { text-align: left }
img { max-width: 100% } figure { margin: 0 } figcaption { font-size: .8rem; overflow-wrap: anywhere }
.caution { background: #fff4d6; border-left: 4px solid #d99a00; padding: .6rem .9rem }
.mistakes { display: grid; grid-template-columns: repeat(auto-fill, minmax(14rem, 1fr)); gap: 1rem }
.mistakes img { width: 100%; height: 10rem; object-fit: contain; background: #f2f2f2 }
"""


def _text(value: object) -> str:
    return escape(printable(value))


def _row(cells: Sequence[object], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"


def _table(rows: Sequence[Sequence[object]]) -> str:
    return f"<table>{_row(rows[0], 'th')}{''.join(map(_row, rows[1:]))}</table>"


def _image(data: io.BytesIO, kind: str, description: str) -> str:
    return (
        f'<img alt="{_text(description)}" src="data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}">'
    )


def _chart(figure: Figure, description: str) -> str:
    figure.savefig(data := io.BytesIO(), format="svg")
    return _image(data, "svg+xml", description)


def _confusion(results: dict[str, Any]) -> str:
    rows = [_row(["true \\ judged", *results["classes"]], "th")]
    for name, counts in zip(results["classes"], results["confusion"], strict=True):
        shades = (0.5 * count / max(1, sum(counts)) for count in counts)
        cells = (
            f'<td style="background:rgba(31,119,180,{s:.2f})">{n:,}</td>' for n, s in zip(counts, shades, strict=True)
        )
        rows.append(f"<tr><th>{_text(name)}</th>{''.join(cells)}</tr>")
    return f"<table>{''.join(rows)}</table>"


def draw_roc(axes: Any, results: dict[str, Any], labels: np.ndarray, probabilities: np.ndarray) -> None:
    for label in np.unique(labels)[:10] if results["auc"] is not None else ():
        name = results["classes"][label]
        # The space keeps matplotlib from hiding a name that starts with an underscore.
        axes.plot(
            *roc(labels == label, probabilities[:, label]),
            label=f" {printable(name)} (AUC {results['by_class'][name]['auc']:.3f})",
        )
        axes.legend(loc="lower right", fontsize="small")
    axes.set(title="ROC, each class against the rest", xlabel="false-alarm rate", ylabel="detection rate")


def _curves(outcome: Evaluation) -> str:
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_roc(left, outcome.results, outcome.labels, outcome.probabilities)
    bins = outcome.results["calibration"]["bins"]
    right.plot([each["confidence"] for each in bins], [each["accuracy"] for each in bins], marker="o")
    right.set(title="Calibration", xlabel="confidence", ylabel="accuracy")
    for axes in (left, right):
        axes.plot((0, 1), (0, 1), ":", color="grey")
    return _chart(figure, "ROC and calibration curves")


def _sweep(results: dict[str, Any]) -> str:
    figure = Figure(figsize=(9.5, 2.8), layout="constrained")
    for axes, change in zip(figure.subplots(1, 3, sharey=True), ("JPEG quality", "rescale", "noise"), strict=True):
        rows = [row for row in results["robustness"] if row["change"] == change]
        axes.plot([row["level"] for row in rows], [row["balanced_accuracy"] for row in rows], marker="o")
        axes.axhline(results["balanced_accuracy"], linestyle=":", color="grey")
        axes.set(xlabel=change, ylim=(0, 1.02))
    figure.axes[0].set_ylabel("balanced accuracy\n(dotted: unchanged)")
    return _chart(figure, "Balanced accuracy after each change") + _table(summary.robustness_table(results))


def _mistakes(outcome: Evaluation) -> str:
    truth = outcome.probabilities[np.arange(len(outcome.labels)), outcome.labels]
    classes, figures = outcome.results["classes"], []
    for row in [row for row in np.argsort(truth) if outcome.guesses[row] != outcome.labels[row]][:MISTAKES]:
        index, guess = outcome.indices[row], outcome.guesses[row]
        thumbnail = Image.fromarray(outcome.data.image(index))
        thumbnail.thumbnail((400, 400))
        thumbnail.save(data := io.BytesIO(), "JPEG", quality=80)
        verdict = f"{classes[outcome.labels[row]]}, judged {classes[guess]} ({outcome.probabilities[row, guess]:.2f})"
        caption = f"<b>{_text(verdict)}</b><br>{_text(outcome.data.paths[index])}"
        figures.append(f"<figure>{_image(data, 'jpeg', verdict)}<figcaption>{caption}</figcaption></figure>")
    return f'<div class="mistakes">{"".join(figures)}</div>' if figures else "<p>None.</p>"


def write_report(outcome: Evaluation, path: Path) -> None:
    results = outcome.results
    with rc_context({"text.parse_math": False}):
        sections = {
            "By class": _table(summary.class_table(results)),
            "Confusion matrix": _confusion(results) if len(results["classes"]) <= MOST_CLASSES else "",
            "Curves": _curves(outcome),
            "Robustness": _sweep(results) if "robustness" in results else "",
            "Worst mistakes": _mistakes(outcome),
        }
    title = _text(f"{results['run']} on {results['data']}")
    calibrated = "calibrated on validation images" if results["calibrated"] else "not calibrated"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>",
        f"<p>Scoring: {_text(results['scoring'])}. Probabilities are {calibrated}.</p>",
        f'<table class="headline">{"".join(map(_row, summary.headline(results)))}</table>',
        *(f'<p class="caution">{_text(caution)}</p>' for caution in summary.cautions(results)),
        *(f"<h2>{name}</h2>{body}" for name, body in sections.items() if body),
    ]
    write_text(path, "\n".join(parts) + "\n</html>\n")
