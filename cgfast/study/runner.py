"""`cgfast study`: check every cell, run those that are not finished, and write the tables."""

from pathlib import Path

from cgfast.errors import CgfastError, check_range
from cgfast.files import check_writable
from cgfast.runs.config import read_json
from cgfast.study.cells import Cells
from cgfast.study.dry_run import project_hours
from cgfast.study.spec import Study, at
from cgfast.study.tables import Tables
from cgfast.terminal import note, table
from cgfast.train.interruptions import Interrupted
from cgfast.train.ranks import join


def run_study(
    study: Study, out: Path, only: int | None = None, list_only: bool = False, dry_run: bool = False
) -> tuple[str, int]:
    """The text to print, and how many cells failed. `only` is the number of one cell, from 0."""
    cells = study.cells()
    check_range("--cell", only or 0, 0, len(cells) - 1)
    with join(str(study.defaults.get("device", "auto"))) as ranks:
        planner, jobs = Cells(study, out, ranks), {}
        for cell in cells:
            with at(f"{study.path}: {cell}"):
                jobs[cell] = planner.plan(cell)
        if list_only:
            rows = [(number, cell, "finished" * jobs[cell].results.exists()) for number, cell in enumerate(cells)]
            return table(("cell", "", ""), rows), 0
        ranks.from_leader(lambda: check_writable(out))
        chosen = {number: each for number, each in enumerate(jobs.items()) if only in (None, number)}
        if dry_run:
            text = project_hours(chosen, ranks)
            return text if ranks.leads else "", 0
        failures = 0
        for number, (cell, job) in chosen.items():
            if ranks.from_leader(job.results.exists):
                continue
            ranks.say(f"cell {number} of {len(cells)}: {cell}")
            try:
                planner.run(job)
            except Exception as error:
                # Other ranks hear only of our own errors; after any other, they would wait for ever.
                if isinstance(error, Interrupted) or (ranks.count > 1 and not isinstance(error, CgfastError)):
                    raise
                failures += 1
                note(f"cgfast: cell {number} ({cell}) failed: {error}")
        if not ranks.leads:
            return "", failures
        tables = Tables(
            study, {cell: read_json(job.results) if job.results.exists() else None for cell, job in jobs.items()}
        )
        tables.write(out)
        return tables.markdown(), failures
