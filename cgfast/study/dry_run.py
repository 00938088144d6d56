"""The hours of the cells that are left, from one rehearsal for each kind of run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cgfast.models.network import Network
from cgfast.runs.folder import RunFolder
from cgfast.study.jobs import Job, Pretraining
from cgfast.study.spec import Cell
from cgfast.train.claim import Claim
from cgfast.train.dry_run import DryRun, Work
from cgfast.train.plan import Plan
from cgfast.train.recording import record_of
from cgfast.train.rehearsal import Pace


@dataclass(frozen=True)
class CellProjection:
    number: int
    cell: Cell
    state: Literal["left", "finished", "a baseline: not timed"]
    steps: int = 0
    gpu_bytes: int = 0
    seconds: float = 0.0


def project_hours(cells: Sequence[tuple[int, Cell, Job | None]]) -> list[CellProjection]:
    """For numbered cells, with no job if they are finished. Shared pretraining counts in the first that needs it."""
    paces: dict[object, tuple[Pace, int]] = {}
    counted, projections = set(), []
    for number, cell, job in cells:
        if job is None or not isinstance(job.learner, list):
            projections.append(CellProjection(number, cell, "a baseline: not timed" if job else "finished"))
            continue
        stages = [_downstream(job, job.learner)]
        if job.pretraining and job.pretraining.place.path not in counted:
            counted.add(job.pretraining.place.path)
            stages.append([_pretraining(job.pretraining)])
        steps, seconds, most_bytes = 0, 0.0, 0
        for works in stages:
            if not any(work.steps for work in works):
                continue
            dry_run = DryRun(works)
            if dry_run.kind not in paces:
                dry_run.ranks.say(f"timing {works[0].plan.stage} for cell {number}: {cell}")
                gpu_bytes = dry_run.outline().gpu_bytes
                paces[dry_run.kind] = dry_run.pace(), gpu_bytes
            pace, gpu_bytes = paces[dry_run.kind]
            steps += sum(work.steps for work in works)
            seconds += dry_run.seconds(pace)
            most_bytes = max(most_bytes, gpu_bytes)
        projections.append(CellProjection(number, cell, "left", steps, most_bytes, seconds))
    return projections


def _pretraining(pretraining: Pretraining) -> Work:
    plan = pretraining.plan
    return Work.left(plan, Claim(RunFolder(pretraining.place.path), record_of(plan), plan.ranks))


def _downstream(job: Job, plans: list[Plan]) -> list[Work]:
    """Counted from their first step. Random weights stand in for pretrained ones, which may not exist yet."""
    start = job.start
    if job.pretraining:
        start = replace(start, weights=Network(start.architecture, 1).backbone.state_dict())
    return [Work(replace(plan, start=start), tested=fold.test) for plan, fold in zip(plans, job.folds, strict=True)]
