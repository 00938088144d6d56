"""Running one planned cell."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from cgfast.baselines.extractors import TEXTURE, Deep, Extractor, Texture, extract
from cgfast.data.dataset import Dataset
from cgfast.errors import CgfastError
from cgfast.evaluation.metrics import Scores
from cgfast.runs.backbone import load_backbone
from cgfast.runs.folder import RunFolder
from cgfast.runs.record import read_record
from cgfast.study.baseline import score_classifier
from cgfast.study.jobs import BaselinePlan, Job, Pretraining
from cgfast.study.results import write_results
from cgfast.study.shelf import Place
from cgfast.train.claim import Claim
from cgfast.train.execution import execute, execute_folds
from cgfast.train.initial_weights import InitialWeights
from cgfast.train.plan import DescentPlan, Plan
from cgfast.train.ranks import Ranks
from cgfast.train.recording import record_of


class Worker:
    """Every rank must make the same calls."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._features: dict[object, np.ndarray] = {}

    def run(self, job: Job) -> None:
        ranks, learner, start = self._ranks, job.learner, job.start
        if job.pretraining:
            self._pretrain(job.pretraining)
            start = replace(start, weights=ranks.from_leader(lambda: load_backbone(job.start.name, None).weights))
        with self._occupying(job.place) as folder:
            if isinstance(learner, BaselinePlan):
                scores = ranks.from_leader(lambda: self._score_baseline(job, learner, start))
            else:
                plans = [replace(plan, start=start) for plan in learner]
                claims = [Claim(folder.fold(number), record_of(plan), ranks) for number, plan in enumerate(plans)]
                scores = execute_folds(job.folds, plans, claims).together
            ranks.from_leader(lambda: write_results(job.results, scores, job.sampling))

    def _pretrain(self, pretraining: Pretraining) -> None:
        plan = pretraining.plan
        with self._occupying(pretraining.place) as folder:
            claim = Claim(folder, record_of(plan), self._ranks)
            if not claim.is_finished(plan.calibration is not None):
                execute(plan, claim)

    @contextmanager
    def _occupying(self, place: Place) -> Iterator[RunFolder]:
        """Waits for any other job of an array that is on it."""
        folder = RunFolder(place.path)
        with self._ranks.holding(folder.locked(wait=True)):
            self._ranks.from_leader(place.label)
            yield folder

    def _score_baseline(self, job: Job, plan: BaselinePlan, start: InitialWeights) -> Scores:
        train, test = (
            self._features_of(images.data, plan, start) for images in (job.folds[0].train, job.folds[0].test)
        )
        return score_classifier(plan.classifier, job.folds, train, test, plan.seed, plan.columns).together

    def _features_of(self, data: Dataset, plan: BaselinePlan, start: InitialWeights) -> np.ndarray:
        """Cells that differ only in their classifier or division share them."""
        weights = start.identity if start.is_pretrained else plan.seed
        backbone = None if plan.kind == TEXTURE else (start.architecture, weights, plan.size, plan.precision)
        key = backbone, data.fingerprint(), data.pending
        if key not in self._features:
            extractor: Extractor = Texture()
            if backbone:
                extractor = Deep(
                    start.architecture, start.weights, plan.size, self._ranks.device, plan.precision, plan.seed
                )
            self._features[key], _ = extract(extractor, data)
        return self._features[key]


def check_ranks_as_before(jobs: Iterable[Job], left: Sequence[Job], ranks: int) -> None:
    """BatchNorm sees one rank's part of a batch, so runs on different numbers of ranks do not belong in one table."""
    stages = {plan.stage for job in left for plan, folder in _unsynchronised_runs(job) if not folder.model.exists()}
    for job in jobs:
        for plan, folder in _unsynchronised_runs(job):
            before = ranks
            if plan.stage in stages and folder.model.exists():
                with suppress(CgfastError, OSError):
                    before = read_record(folder.config).resolved.ranks
            if before != ranks:
                raise CgfastError(
                    f"{folder.path} was trained on {before} rank(s), and the rest would be on {ranks}, where BatchNorm "
                    f"sees other batches. Run the study on {before} rank(s), or choose another `out`"
                )


def _unsynchronised_runs(job: Job) -> list[tuple[Plan, RunFolder]]:
    runs = [(job.pretraining.plan, RunFolder(job.pretraining.place.path))] if job.pretraining else []
    if isinstance(job.learner, list):
        runs += [(plan, RunFolder(job.place.path).fold(number)) for number, plan in enumerate(job.learner)]
    return [(plan, folder) for plan, folder in runs if isinstance(plan, DescentPlan) and not plan.recipe.sync_bn]
