"""A frozen backbone's features of a plan's images. Each is computed once, however many folds ask for it."""

from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import torch

from cgfast.data.dataset import Dataset
from cgfast.data.processing import Processing
from cgfast.data.subsets import Subset
from cgfast.errors import CgfastError
from cgfast.loading.pooling import over_views
from cgfast.loading.views import views_of
from cgfast.models.inference import Frozen
from cgfast.models.network import Weights, backbone_only
from cgfast.progress import Progress
from cgfast.seeds import Stream, derive, sample_seeds, uniform
from cgfast.train.plan import Plan

# A detector that has met no small, compressed copies takes those of renders for photos. Some suffice to teach it.
DEGRADED_EVERY = 3
DEGRADED_SIDES, DEGRADED_QUALITIES = (256, 512), (40, 80)


class Sample(NamedTuple):
    data: Dataset
    number: int
    is_degraded: bool = False
    is_augmented: bool = False
    """Whether its views go through the plan's chain."""

    def pixels(self) -> np.ndarray:
        pixels = self.data.image(self.number)
        if not self.is_degraded:
            return pixels
        ((side_draw, quality_draw),) = uniform(sample_seeds(0, 0, np.array([self.number])), Stream.VERSION, 2)
        side = min(round(np.interp(side_draw, (0, 1), DEGRADED_SIDES)), *pixels.shape[:2])
        return Processing(side, round(np.interp(quality_draw, (0, 1), DEGRADED_QUALITIES))).apply(pixels)


def samples_of(images: Subset) -> list[Sample]:
    return [Sample(images.data, index) for index in images.indices.tolist()]


def degraded_samples_of(images: Subset) -> dict[int, Sample]:
    """By their places in `images`. They are counted off in each class of the dataset, so that all folds agree."""
    by_class, is_chosen = np.argsort(images.data.labels, kind="stable"), np.zeros(len(images.data), bool)
    is_chosen[by_class[::DEGRADED_EVERY]] = True
    places = np.flatnonzero(is_chosen[images.indices]).tolist()
    return {place: Sample(images.data, int(images.indices[place]), is_degraded=True) for place in places}


def copies_of(plan: Plan) -> list[tuple[int, Sample]]:
    """What its probe is fitted to beside the training images themselves, each with the place of its image."""
    copies = list(degraded_samples_of(plan.train).items()) if plan.probe and plan.probe.degrade else []
    if plan.augment:
        copies += enumerate(sample._replace(is_augmented=True) for sample in samples_of(plan.train))
    return copies


def samples_of_probe(plan: Plan) -> list[Sample]:
    """All that its probe is fitted to, if it has one."""
    if plan.probe is None:
        return []
    return [*samples_of(plan.train), *(sample for _, sample in copies_of(plan))]


def _title(sample: Sample) -> str:
    if sample.is_augmented:
        return "augmented copies"
    return "degraded copies" if sample.is_degraded else "features"


def _view_seeds(seed: int, sample: Sample, views: int) -> np.ndarray:
    return derive(sample_seeds(seed, 0, np.array([sample.number])), Stream.EXTRA_CROPS + np.arange(views))


class Features:
    """For the plans of one run or of its folds, which have the same starting weights and views."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._known: dict[Sample, np.ndarray] = {}

    @cached_property
    def weights(self) -> Weights:
        """With a head that is still to be fitted."""
        plan = self.plan
        torch.manual_seed(plan.seed)
        return plan.start.network(len(plan.classes), blocks=plan.recipe.blocks or ()).weights()

    @property
    def backbone(self) -> Weights:
        return backbone_only(self.weights)

    @cached_property
    def _frozen(self) -> Frozen:
        plan, blocks, exact = self.plan, self.plan.recipe.blocks or (), not self.plan.is_dtype_automatic
        return Frozen(plan.start.architecture, self.weights, plan.ranks.device, plan.dtype, blocks, exact)

    def of(self, images: Subset) -> list[np.ndarray]:
        """For each image, a row a view."""
        return self._of(samples_of(images))

    def of_copies(self, copies: list[tuple[int, Sample]]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The places of their images, and their features."""
        return np.array([place for place, _ in copies], int), self._of([sample for _, sample in copies])

    def _of(self, samples: list[Sample]) -> list[np.ndarray]:
        for _, alike in groupby([sample for sample in samples if sample not in self._known], _title):
            missing = list(alike)
            self._known.update(zip(missing, self.compute(missing), strict=True))
        return [self._known[sample] for sample in samples]

    def compute(self, samples: list[Sample]) -> list[np.ndarray]:
        """Anew, whatever is known. They are all images, or all copies of one kind."""
        plan, recipe, frozen = self.plan, self.plan.probe, self._frozen
        assert recipe is not None
        view_counts: dict[Sample, int] = {}
        # Lazy, as an image's views are counted only once they have been cut.
        seeds = chain.from_iterable(_view_seeds(plan.seed, sample, view_counts[sample]) for sample in samples)

        def views(sample: Sample) -> tuple[None, np.ndarray]:
            crops = views_of(sample.pixels(), recipe.size, recipe.crop, recipe.scoring)
            view_counts[sample] = len(crops)
            return None, crops

        def features(crops: np.ndarray) -> np.ndarray:
            images = torch.from_numpy(crops).permute(0, 3, 1, 2)
            if plan.augment and samples[0].is_augmented:
                own_seeds = torch.from_numpy(np.fromiter(seeds, np.int64, len(crops)))
                images = plan.augment(images.to(plan.ranks.device), own_seeds)
            return frozen.features(images).cpu().numpy()

        found, batch_size = [], recipe.batch_size or 4 * frozen.batch_size(recipe.size)
        with Progress(_title(samples[0]), len(samples)) as progress:
            for _, rows in over_views(samples, views, features, batch_size, plan.threads):
                assert rows is not None
                if not np.isfinite(rows).all():
                    raise CgfastError(
                        f"the features of {plan.start.name} are not finite: its weights overflow at this `precision`"
                    )
                found.append(rows)
                progress.advance()
        return found
