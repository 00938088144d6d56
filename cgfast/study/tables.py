"""A study's results as Markdown, CSV and LaTeX: a table a protocol, with mean and deviation over the seeds."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cgfast.files import write_text
from cgfast.study.results import CellResults
from cgfast.study.spec import Cell, Study
from cgfast.text import csv_text, printable

Key = tuple[str, str, str]
"""Method, dataset and protocol."""

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {char: f"${char}$" for char in "<>|"} | {char: f"{{{char}}}" for char in "[]"}


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#]", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return "".join(f"\\{char}" if char in "&%$#_{}" else _LATEX.get(char, char) for char in printable(text))


class Tables:
    def __init__(self, study: Study, results: Mapping[Cell, CellResults | None]) -> None:
        """A cell that has not finished has None."""
        self._study = study
        self._scores: dict[Key, list[float]] = defaultdict(list)
        self._sampling: dict[Key, str] = {}
        for cell, found in results.items():
            scores = self._scores[key := (cell.method, cell.dataset, cell.protocol)]
            if found and (score := getattr(found, study.metric)) is not None:
                scores.append(100 * score)
                if found.sampling.fraction < 1:
                    self._sampling[key] = str(found.sampling)

    def _entry(self, key: Key) -> str:
        scores = self._scores.get(key, [])
        words = [f"{statistics.mean(scores):.1f}" if scores else "-"]
        if len(scores) > 1:
            words.append(f"± {statistics.stdev(scores):.1f}")
        if 0 < len(scores) < len(self._study.seeds):
            words.append(f"(n={len(scores)})")
        if key in self._study.published:
            words.append(f"(published {self._study.published[key]:g})")
        return " ".join(words)

    def _each(self, escape: Callable[[str], str]) -> Iterator[tuple[str, list[list[str]]]]:
        """Each protocol's caption and rows."""
        study = self._study
        for protocol in study.protocols:
            rows = [["Method", *study.datasets]]
            for name, method in study.methods.items():
                if protocol in method.protocols:
                    rows.append([name, *(self._entry((name, dataset, protocol)) for dataset in study.datasets)])
            measure = f"{protocol}: {study.metric.replace('_', ' ')} in %, over {len(study.seeds)} seed(s)"
            notes = sorted({text for (*_, own), text in self._sampling.items() if own == protocol})
            yield escape("; ".join([measure, *notes])), [list(map(escape, row)) for row in rows]

    def markdown(self) -> str:
        parts = [f"# {_markdown(self._study.title)}"]
        for caption, (header, *rows) in self._each(_markdown):
            parts += [caption, "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))]
        return "\n\n".join(parts) + "\n"

    def latex(self) -> str:
        lines = []
        for caption, rows in self._each(_latex):
            header, *body = (" & ".join(row) + r" \\" for row in rows)
            lines += [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"]
            lines += [r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", r"\end{table}", ""]
        return "\n".join(lines)

    def csv(self) -> str:
        rows: list[Any] = [("method", "dataset", "protocol", "metric", "seeds", "mean", "std", "published", "sampling")]
        for key, scores in self._scores.items():
            mean = statistics.mean(scores) if scores else ""
            deviation = statistics.stdev(scores) if len(scores) > 1 else ""
            published, sampling = self._study.published.get(key, ""), self._sampling.get(key, "")
            rows.append((*key, self._study.metric, len(scores), mean, deviation, published, sampling))
        return csv_text(rows)

    def write(self, folder: Path) -> None:
        for suffix, text in ((".md", self.markdown()), (".tex", self.latex()), (".csv", self.csv())):
            write_text(folder / f"{self._study.path.stem}-results{suffix}", text)
