"""MoCo v2 (Chen, Fan et al. 2020): find each view's partner, as a slow teacher sees it, among earlier keys."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import MappingProxyType

import torch
from torch import nn
from torch.nn import functional

from cgfast import seeds as rng
from cgfast.loading.loader import Batch
from cgfast.manipulations.distortions import Distortion
from cgfast.models.network import Network
from cgfast.models.precision import autocast
from cgfast.train.collectives import gather, rank_and_count
from cgfast.train.methods.base import Method
from cgfast.train.methods.grouped_norm import BatchNormByGroups
from cgfast.train.methods.two_views import EMBEDDING, TwoViewObjective, lars_recipe, make_projector
from cgfast.train.objective import Objective, Samples, Scored
from cgfast.train.plan import DescentPlan
from cgfast.train.recipes import Basis, Recipe

QUEUE = 65_536
KEY_GROUPS = 8
MOMENTUM = 0.999
TEMPERATURE = 0.2


def paper(_: Basis) -> Recipe:
    return replace(lars_recipe(0.03), optimizer="sgd", weight_decay=1e-4, warm_up=0)


@dataclass(frozen=True)
class MoCo(Method):
    head_width: int = 2048

    recipes = MappingProxyType({"paper": paper})

    def objective(self, network: Network, plan: DescentPlan) -> Objective:
        return MoCoObjective(network, len(plan.train), self.head_width)


class MoCoObjective(TwoViewObjective):
    """The targets of a batch are its keys. The queue is no longer than the data, or it would hold each image's own."""

    distortion = Distortion(0.5)

    def __init__(self, network: Network, images: int, width: int) -> None:
        super().__init__(network, make_projector([network.width, width, EMBEDDING], batch_norm=False))
        self.teacher = copy.deepcopy(nn.ModuleList([network, self.projector])).requires_grad_(False)
        self.queue = nn.Buffer(functional.normalize(torch.randn(min(QUEUE, images), EMBEDDING)))
        self.negatives = nn.Buffer(self.queue.clone(), persistent=False)

    @torch.no_grad()
    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        queries, views = super().samples(batch, dtype)[0].unbind(1)
        student: list[torch.Tensor] = [*self.network.parameters(), *self.projector.parameters()]
        torch._foreach_lerp_(list(self.teacher.parameters()), student, 1 - MOMENTUM)

        # Keys pass BatchNorm in shuffled groups, so that a query cannot find its key by their batch's statistics.
        rank, ranks = rank_and_count()
        order = rng.derive(gather(batch.seeds[1::2]), rng.Stream.ORDER).argsort()
        own = gather(views)[order.chunk(ranks)[rank]].contiguous(memory_format=torch.channels_last)
        with BatchNormByGroups(max(1, min(KEY_GROUPS // ranks, len(own) // 4))):
            own_keys = self._keys(own, dtype)
        keys = gather(own_keys)[order.argsort()]

        self.negatives.copy_(self.queue)
        self.queue.copy_(torch.cat([keys, self.negatives])[: len(self.queue)])
        return queries.contiguous(memory_format=torch.channels_last), keys.chunk(ranks)[rank]

    def validation_samples(self, batch: Batch, dtype: torch.dtype) -> Iterator[Samples]:
        queries, views = super().samples(batch, dtype)[0].unbind(1)
        yield queries, self._keys(views, dtype)

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> Scored:
        queries = self.projector(self.network.features(inputs)).float()
        with autocast(queries.device, torch.float32):
            return info_nce(queries, targets, self.negatives)

    def _keys(self, views: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        network, projector = self.teacher
        with autocast(views.device, dtype):
            return functional.normalize(projector(network.features(views)).float())  # type: ignore[operator]


def info_nce(queries: torch.Tensor, keys: torch.Tensor, queue: torch.Tensor) -> Scored:
    """The keys and the queue are of unit length already."""
    queries = functional.normalize(queries)
    logits = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ queue.T], 1) / TEMPERATURE
    return -logits.log_softmax(1)[:, 0].mean(), logits.argmax(1) == 0
