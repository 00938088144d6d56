"""Carrying out plans: one run, or a run for each fold."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from cgfast.data.folds import Fold
from cgfast.data.subsets import Subset
from cgfast.evaluation.calibration import fit_temperature, with_temperature
from cgfast.evaluation.cross_validation import FoldResults, cross_validate
from cgfast.evaluation.detector import Detector
from cgfast.evaluation.scoring import score_images
from cgfast.models.network import Weights, backbone_only
from cgfast.runs.curves import draw_curves
from cgfast.runs.metrics import MetricsLog
from cgfast.runs.model_file import read_file
from cgfast.runs.shared_backbone import checksum_of, share_between_folds
from cgfast.train.claim import Claim
from cgfast.train.features import Features
from cgfast.train.finish import finish
from cgfast.train.loop import Loop
from cgfast.train.plan import DescentPlan, Plan, ProbePlan
from cgfast.train.probe import fit_probe, score_features


def execute(plan: Plan, claim: Claim, of_folds: Features | None = None) -> None:
    """Train, or carry on. Every rank calls it. A fold gets the features that all folds share."""
    ranks, features = plan.ranks, of_folds or Features(plan)
    if claim.is_finished(plan.calibration is not None):
        ranks.say(f"{claim.folder.path} has already finished")
        return
    if left_out := plan.left_out_of_validation:
        given = left_out + len(plan.validation or ())
        ranks.warn(f"left out {left_out:,} of {given:,} validation images: they, or their groups, are trained on")
    ranks.say(str(plan))
    if isinstance(plan, ProbePlan):
        ranks.from_leader(lambda: _probe(plan, claim, features, is_fold=of_folds is not None))
    elif isinstance(plan, DescentPlan):
        _descend(plan, claim, features)


def execute_folds(folds: Sequence[Fold], plans: Sequence[Plan], claims: Sequence[Claim]) -> FoldResults:
    """A plan and a claim a fold. Every rank calls it."""
    features = Features(plans[0])

    def learn(number: int, fold: Fold) -> np.ndarray:
        plan, claim = plans[number], claims[number]
        execute(plan, claim, features)
        return plan.ranks.from_leader(lambda: _score_fold(plan, claim, fold.test, features))

    return cross_validate(folds, learn)


def _score_fold(plan: Plan, claim: Claim, tests: Subset, features: Features) -> np.ndarray:
    """From the features, unless the fold has a backbone of its own."""
    if isinstance(plan, ProbePlan):
        head, card = read_file(claim.folder.model)
        if card.backbone and card.backbone.checksum == checksum_of(features.backbone):
            share_between_folds(features.backbone, claim.folder)  # in case it was lost after the fold had finished
            return with_temperature(score_features(features.of(tests), head), card.temperature)
    return score_images(Detector.load(claim.folder.path, plan.ranks.device), tests)


def _descend(plan: DescentPlan, claim: Claim, features: Features) -> None:
    loop = Loop(plan, claim, partial(_calibrated_head, plan, features))
    loop.run()
    plan.ranks.from_leader(lambda: draw_curves(claim.folder))
    plan.ranks.from_leader(lambda: finish(plan, claim, _final_weights(plan, loop), loop.step))


def _final_weights(plan: DescentPlan, loop: Loop) -> Weights:
    """A run that began with a probe ends with one: a head that learnt from random crops leans to one class when it
    is given the crops of scoring."""
    weights = loop.stepper.objective.result().weights()
    if not plan.probe or loop.step < plan.steps:
        return weights
    tuned = replace(plan, start=replace(plan.start, name="the tuned backbone", weights=backbone_only(weights)))
    return {**weights, **_calibrated_head(tuned, Features(tuned))}


def _probe(plan: ProbePlan, claim: Claim, features: Features, is_fold: bool) -> None:
    probe = fit_probe(plan, features)
    claim.take()
    with closing(MetricsLog(claim.folder, 0)) as log:
        log.write(probe.metrics)
    shared = share_between_folds(features.backbone, claim.folder) if is_fold else None
    finish(plan, claim, {**features.backbone, **probe.head}, plan.steps, probe.held_out, shared)


def _calibrated_head(plan: Plan, features: Features) -> Weights:
    probe = fit_probe(plan, features)
    temperature = fit_temperature(*probe.held_out) if probe.held_out else 1
    return {name: value / temperature for name, value in probe.head.items()}
