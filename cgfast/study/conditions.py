"""What affects a result and is the machine's choice, not the study's: the number of ranks, and "auto" precision.

These are no part of a cell's identity, so that any machine can list a study and write its tables.
"""

from collections.abc import Iterable, Sequence

from cgfast.errors import CgfastError
from cgfast.runs.folder import RunFolder
from cgfast.runs.record import Resolved, read_record
from cgfast.study.jobs import Job
from cgfast.train.plan import DescentPlan, Plan


def check_conditions_as_before(jobs: Iterable[Job], left: Sequence[Job]) -> None:
    """Refuses to train runs that would stand in one table with runs of their stage that were trained otherwise."""
    stages = {plan.stage for job in left for plan, folder in _runs(job) if not folder.model.exists()}
    for job in jobs:
        for plan, folder in _runs(job):
            if plan.stage in stages and (before := _as_trained(folder)) and (change := _change(before, plan)):
                raise CgfastError(f"{folder.path} was trained {change}. Go on as before, or choose another `out`")


def _runs(job: Job) -> list[tuple[Plan, RunFolder]]:
    runs = [(job.pretraining.plan, RunFolder(job.pretraining.place.path))] if job.pretraining else []
    if isinstance(job.learner, list):
        runs += [(plan, RunFolder(job.place.path).fold(number)) for number, plan in enumerate(job.learner)]
    return runs


def _as_trained(folder: RunFolder) -> Resolved | None:
    try:
        return read_record(folder.config).resolved if folder.model.exists() else None
    except (CgfastError, OSError):
        return None


def _change(before: Resolved, plan: Plan) -> str | None:
    if before.precision not in (None, plan.precision):
        return f"in {before.precision}, and on this machine the rest would be in {plan.precision}"
    if isinstance(plan, DescentPlan) and not plan.recipe.sync_bn and before.ranks != plan.ranks.count:
        return f"on {before.ranks} rank(s), and on {plan.ranks.count} BatchNorm would see other batches"
    return None
