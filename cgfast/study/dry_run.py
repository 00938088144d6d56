"""`cgfast study --dry-run`: the hours of the cells that are left, from one rehearsal for each kind of run."""

from collections.abc import Mapping
from dataclasses import replace

from cgfast.models.network import Network
from cgfast.runs.folder import RunFolder
from cgfast.study.cells import Job
from cgfast.study.spec import Cell
from cgfast.terminal import duration, table
from cgfast.train.dry_run import DryRun, Work
from cgfast.train.ranks import Ranks
from cgfast.train.rehearsal import Pace
from cgfast.train.run import Run

LEFT_OUT = "Fitting probes and baselines is not counted, and a cell that has begun counts whole."


def _downstream(job: Job, ranks: Ranks) -> list[Work]:
    """Counted from their first step. Random weights stand in for pretrained ones, which may not exist yet."""
    start = job.start
    if job.pretraining:
        start = replace(start, weights=Network(start.architecture, 1).backbone.state_dict())
    return [
        Work(Run(job.config, RunFolder(job.folder), ranks, start, train, validation), tested=test)
        for train, validation, test in job.divisions
    ]


def project_hours(jobs: Mapping[int, tuple[Cell, Job]], ranks: Ranks) -> str:
    """A table of the numbered cells. Shared pretraining counts in the first cell that needs it."""
    paces: dict[object, tuple[Pace, int]] = {}
    pretrained, rows, total_s = set(), [], 0.0
    for number, (cell, job) in jobs.items():
        if ranks.from_leader(job.results.exists):
            rows.append((number, cell, "finished", "", ""))
            continue
        if "baseline" in job.method:
            rows.append((number, cell, "a baseline: not timed", "", ""))
            continue
        stages = [_downstream(job, ranks)]
        if job.pretraining and job.pretraining.folder.path not in pretrained:
            pretrained.add(job.pretraining.folder.path)
            stages.append([Work(job.pretraining, ranks.from_leader(job.pretraining.saved_step))])
        steps, seconds, most_bytes = 0, 0.0, 0
        for works in stages:
            if not any(work.steps for work in works):
                continue
            dry_run = DryRun(works)
            if dry_run.kind not in paces:
                ranks.say(f"timing {works[0].run.config.stage} for cell {number}: {cell}")
                gpu_bytes = dry_run.outline().gpu_bytes
                paces[dry_run.kind] = dry_run.pace(), gpu_bytes
            pace, gpu_bytes = paces[dry_run.kind]
            steps += sum(work.steps for work in works)
            seconds += dry_run.seconds(pace)
            most_bytes = max(most_bytes, gpu_bytes)
        total_s += seconds
        rows.append((number, cell, f"{steps:,}", f"{most_bytes / 1e9:,.2f}", f"{seconds / 3600:,.2f}"))
    header = "cell", "", "steps", "GPU GB, estimated", "hours, projected"
    return f"{table(header, rows)}\n\nTime left: {duration(total_s)}, projected. {LEFT_OUT}"
