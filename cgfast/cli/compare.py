"""cgfast features, cgfast baseline and cgfast study."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Positional, arg

from cgfast.baselines.settings import BaselineSettings, ExtractorSettings, Kind
from cgfast.cli.commands import as_flags
from cgfast.cli.common import DataPaths
from cgfast.cli.terminal import is_first_rank, note, show, show_json, show_table
from cgfast.flags import Switch, unset
from cgfast.keywords import rechecked
from cgfast.text import duration, figure

if TYPE_CHECKING:
    from cgfast.study.dry_run import CellProjection


@dataclass(frozen=True)
class Features:
    kind: Positional[Kind]
    """Which features."""
    paths: Positional[DataPaths]
    """Datasets, folders or manifests."""
    out: Path
    """The file to write."""
    extractor: ExtractorSettings
    overwrite: Switch = False
    """Replace that file."""

    def run(self) -> None:
        from cgfast.baselines.features import write_features

        images, columns = write_features(self.kind, self.paths, self.out, rechecked(self.extractor), self.overwrite)
        show(f"wrote {self.out}: {images:,} x {columns:,} features")


@dataclass(frozen=True)
class Baseline:
    kind: Positional[Kind]
    """Which features."""
    paths: Positional[DataPaths]
    """Labelled datasets, folders or manifests."""
    out: Path
    """The folder to write."""
    baseline: BaselineSettings
    json: Switch = False
    """Print one JSON object."""

    def run(self) -> None:
        from cgfast.evaluation.summary import shortcut_cautions
        from cgfast.study.baseline import run_baseline

        results = run_baseline(self.kind, self.paths, self.out, rechecked(self.baseline))
        if self.json:
            show_json(asdict(results))
            return
        rows = [("classifier", "features", "split", "accuracy", "precision", "recall", "F-score", "AUC")]
        for row in results.rows:
            scores = row.accuracy, row.macro.precision, row.macro.recall, row.f_score, row.auc
            rows.append((row.classifier, row.features, row.protocol, *map(figure, scores)))  # type: ignore[arg-type]
        show_table(rows)
        for caution in shortcut_cautions(results.metadata_only):
            show(as_flags(caution))
        show(f"Saved {results.saved}, fitted on all the images, in {self.out}.")


@dataclass(frozen=True)
class RunStudy:
    file: Annotated[Path, Positional, arg(metavar="STUDY.toml")]
    """The grid."""
    out: Path = Path("runs/studies")
    """Studies that share it share pretraining."""
    cell: Annotated[int | None, unset("N")] = None
    """Run only this cell, counting from 0, as a job of an array."""
    list: Switch = False
    """Check the study and list its cells, running nothing."""
    dry_run: Switch = False
    """Show each cell's steps, GPU memory and hours, timing a few steps; write nothing."""

    def run(self) -> int:
        from cgfast.study.spec import Study

        spec = Study(self.file)  # before importing torch, so that a mistake in it is reported at once

        from cgfast.study.runner import planned

        with planned(spec, self.out) as study:
            if self.list:
                cells = enumerate(study.finished().items())
                rows = [(number, cell, "finished" if is_done else "") for number, (cell, is_done) in cells]
                if is_first_rank():
                    show_table([("cell", "", ""), *rows])
                return 0
            if self.dry_run:
                projections = study.project(self.cell)
                if is_first_rank():
                    _show_projections(projections)
                return 0
            outcome = study.run(self.cell)
        if is_first_rank():
            print(outcome.tables.markdown())
        if outcome.failures:
            note(f"cgfast: {outcome.failures} cell(s) failed; the same command tries them again")
        return 1 if outcome.failures else 0


def _show_projections(projections: "list[CellProjection]") -> None:
    rows: list[tuple[object, ...]] = [("cell", "", "steps", "GPU GB, estimated", "hours, projected")]
    for each in projections:
        figures = f"{each.steps:,}", f"{each.gpu_bytes / 1e9:,.2f}", f"{each.seconds / 3600:,.2f}"
        rows.append((each.number, each.cell, *(figures if each.state == "left" else (each.state, "", ""))))
    show_table(rows)
    print()
    show(
        f"Time left: {duration(sum(each.seconds for each in projections))}, projected. "
        "Fitting probes and baselines is not counted, and a cell that has begun counts whole."
    )
