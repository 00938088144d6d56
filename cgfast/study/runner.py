"""Running a study: check every cell, run those that are not finished, and write the tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cgfast.errors import CgfastError, check_range
from cgfast.files import check_writable
from cgfast.log import log
from cgfast.study.conditions import check_conditions_as_before
from cgfast.study.dry_run import CellProjection, project_hours
from cgfast.study.jobs import Job
from cgfast.study.planner import plan_study
from cgfast.study.results import read_results
from cgfast.study.spec import Cell, Study
from cgfast.study.tables import Tables
from cgfast.study.worker import Worker
from cgfast.train.interruptions import Interrupted
from cgfast.train.ranks import Ranks, join


@dataclass(frozen=True)
class StudyOutcome:
    tables: Tables
    failures: int


@dataclass(frozen=True)
class PlannedStudy:
    """Every rank must make the same calls."""

    study: Study
    out: Path
    ranks: Ranks
    jobs: dict[Cell, Job]

    def finished(self) -> dict[Cell, bool]:
        return self.ranks.from_leader(
            lambda: {cell: bool(read_results(job.results)) for cell, job in self.jobs.items()}
        )

    def project(self, only: int | None) -> list[CellProjection]:
        finished = self.finished()
        return project_hours(
            [(number, cell, None if finished[cell] else job) for number, cell, job in self._chosen(only)]
        )

    def run(self, only: int | None) -> StudyOutcome:
        """All the cells that are left, or the one of that number."""
        ranks, finished, worker, failures = self.ranks, self.finished(), Worker(self.ranks), 0
        left = [(number, cell, job) for number, cell, job in self._chosen(only) if not finished[cell]]
        ranks.from_leader(lambda: check_conditions_as_before(self.jobs.values(), [job for *_, job in left]))
        ranks.from_leader(self._label_stored)
        for number, cell, job in left:
            ranks.say(f"cell {number} of {len(self.jobs)}: {cell}")
            try:
                worker.run(job)
            except Exception as error:
                # Other ranks hear only of our own errors; after any other, they would wait for ever.
                if isinstance(error, Interrupted) or (ranks.count > 1 and not isinstance(error, CgfastError)):
                    raise
                failures += 1
                log.error(f"cell {number} ({cell}) failed: {error}")
        results = ranks.from_leader(lambda: {cell: read_results(job.results) for cell, job in self.jobs.items()})
        tables = Tables(self.study, results)
        ranks.from_leader(lambda: tables.write(self.out))
        return StudyOutcome(tables, failures)

    def _chosen(self, only: int | None) -> list[tuple[int, Cell, Job]]:
        check_range("`cell`", only or 0, 0, len(self.jobs) - 1)
        self.ranks.from_leader(lambda: check_writable(self.out))
        return [(number, cell, job) for number, (cell, job) in enumerate(self.jobs.items()) if only in (None, number)]

    def _label_stored(self) -> None:
        """Folders of format 1 get their identity, so that any later change is noticed."""
        for job in self.jobs.values():
            for place in job.places:
                if place.is_started:
                    place.label()


@contextmanager
def planned(study: Study, out: Path) -> Iterator[PlannedStudy]:
    with join(study.defaults.values.get("device", "auto")) as ranks:
        yield PlannedStudy(study, out, ranks, plan_study(study, out, ranks))
