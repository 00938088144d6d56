"""Carrying out plans: one run, or a run for each fold."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from cgfast.data.folds import Fold
from cgfast.evaluation.cross_validation import FoldResults, cross_validate
from cgfast.evaluation.detector import Detector
from cgfast.evaluation.scoring import score_images
from cgfast.runs.curves import draw_curves
from cgfast.runs.metrics import MetricsLog
from cgfast.train import probe
from cgfast.train.claim import Claim
from cgfast.train.finish import finish
from cgfast.train.loop import Loop
from cgfast.train.plan import DescentPlan, Plan, ProbePlan


def execute(plan: Plan, claim: Claim, features: probe.Features | None = None) -> None:
    """Train, or carry on. Every rank calls it."""
    ranks = plan.ranks
    if claim.is_finished(plan.calibration is not None):
        ranks.say(f"{claim.folder.path} has already finished")
        return
    if left_out := plan.left_out_of_validation:
        given = left_out + len(plan.validation or ())
        ranks.warn(f"left out {left_out:,} of {given:,} validation images: they, or their groups, are trained on")
    ranks.say(str(plan))
    if isinstance(plan, ProbePlan):
        ranks.from_leader(lambda: _probe(plan, claim, {} if features is None else features))
    elif isinstance(plan, DescentPlan):
        _descend(plan, claim)


def execute_folds(folds: Sequence[Fold], plans: Sequence[Plan], claims: Sequence[Claim]) -> FoldResults:
    """A plan and a claim a fold. Every rank calls it."""
    features: probe.Features = {}

    def learn(number: int, fold: Fold) -> np.ndarray:
        plan, claim = plans[number], claims[number]
        execute(plan, claim, features)
        return plan.ranks.from_leader(
            lambda: score_images(Detector.load(claim.folder.path, plan.ranks.device), fold.test)
        )

    return cross_validate(folds, learn)


def _descend(plan: DescentPlan, claim: Claim) -> None:
    loop = Loop(plan, claim)
    loop.run()
    plan.ranks.from_leader(lambda: draw_curves(claim.folder))
    plan.ranks.from_leader(lambda: finish(plan, claim, loop.stepper.objective.result(), loop.step))


def _probe(plan: ProbePlan, claim: Claim, known: probe.Features) -> None:
    network = probe.make_network(plan)
    features = probe.extract(probe.freeze(network, plan), plan.train, plan, known)
    row = probe.fit_head(network, features, plan)
    claim.take()
    with closing(MetricsLog(claim.folder, 0)) as log:
        log.write(row)
    finish(plan, claim, network, plan.steps)
