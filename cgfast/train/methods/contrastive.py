"""SimCLR (Chen et al. 2020), MoCo v2 (Chen, Fan et al. 2020) and Barlow Twins (Zbontar et al. 2021).

Each sees two views of an image. Their "accuracy" is how often a view's own partner is its best match.
Validation batches differ between ranks, so there each rank keeps to its own rows.
"""

import copy
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from cgfast import seeds as rng
from cgfast.loading.loader import Batch
from cgfast.manipulations.distortions import Distortion
from cgfast.models.network import Network
from cgfast.models.precision import autocast
from cgfast.train.collectives import gather, rank_and_count
from cgfast.train.methods.grouped_norm import BatchNormByGroups
from cgfast.train.objectives import Objective, Samples

EMBEDDING = 128
QUEUE = 65_536
KEY_GROUPS = 8

Scored = tuple[torch.Tensor, torch.Tensor]
"""The mean loss, and which images were matched rightly."""


def nt_xent(own: torch.Tensor, everyone: torch.Tensor, first: int, temperature: float = 0.1) -> Scored:
    """SimCLR's loss for the images `own` (N x 2 x D), which stand in `everyone` from row `first` on."""
    own, everyone = (functional.normalize(each.flatten(0, 1)) for each in (own, everyone))
    places = torch.arange(len(own), device=own.device) + 2 * first
    logits = (own @ everyone.T / temperature).scatter(1, places[:, None], -torch.inf)
    return functional.cross_entropy(logits, places ^ 1), (logits.argmax(1) == places ^ 1)[::2]


def info_nce(queries: torch.Tensor, keys: torch.Tensor, queue: torch.Tensor, temperature: float = 0.2) -> Scored:
    """MoCo's loss. The keys and the queue are of unit length already."""
    queries = functional.normalize(queries)
    logits = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ queue.T], 1) / temperature
    return -logits.log_softmax(1)[:, 0].mean(), logits.argmax(1) == 0


def redundancy(pairs: torch.Tensor, off_diagonal_weight: float = 0.0051) -> Scored:
    """Barlow Twins' loss for N x 2 x D embeddings: the distance of their cross-correlation C from the identity.

    |C|^2 is the inner product of the two views' N x N Gram matrices, so the D x D matrix is never formed.
    """
    a, b = ((pairs - pairs.mean(0)) * (pairs.var(0, correction=0) + 1e-5).rsqrt()).unbind(1)
    diagonal = (a * b).mean(0)
    off_diagonal = ((a @ a.T) * (b @ b.T)).sum() / len(a) ** 2 - diagonal.square().sum()
    matched = (a @ functional.normalize(b).T).argmax(1) == torch.arange(len(a), device=a.device)
    return (1 - diagonal).square().sum() + off_diagonal_weight * off_diagonal, matched


def _projector(widths: list[int], batch_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths[:-1]):
        layers += [nn.Linear(before, after, bias=not batch_norm), *[nn.BatchNorm1d(after)] * batch_norm, nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1], bias=not batch_norm))


class _TwoViews(Objective):
    distortion: Distortion

    def __init__(self, network: Network, projector: nn.Module) -> None:
        super().__init__(network, [])
        network.fc.requires_grad_(False)
        self.projector = projector

    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        return self.distortion(batch.images, batch.seeds, dtype).unflatten(0, (-1, 2)), batch.indices[::2]

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> Scored:
        pairs = self.projector(self.network.features(inputs.flatten(0, 1))).float().unflatten(0, (-1, 2))
        with autocast(pairs.device, torch.float32):
            if not self.training:
                return self.loss(pairs, pairs, 0)
            return self.loss(pairs, gather(pairs), rank_and_count()[0] * len(pairs))

    def loss(self, own: torch.Tensor, everyone: torch.Tensor, first: int) -> Scored:
        raise NotImplementedError


class SimCLR(_TwoViews):
    distortion = Distortion(1.0)

    def __init__(self, network: Network, width: int = 2048) -> None:
        super().__init__(network, _projector([network.width, width, EMBEDDING], batch_norm=False))

    def loss(self, own: torch.Tensor, everyone: torch.Tensor, first: int) -> Scored:
        return nt_xent(own, everyone, first)


class BarlowTwins(_TwoViews):
    distortion = Distortion(0.5, blur=(1.0, 0.1), solarize=(0.0, 0.2))

    def __init__(self, network: Network, width: int = 8192) -> None:
        super().__init__(network, _projector([network.width, width, width, width], batch_norm=True))

    def loss(self, own: torch.Tensor, everyone: torch.Tensor, first: int) -> Scored:
        loss, matched = redundancy(everyone)
        return loss, matched[first : first + len(own)]


class MoCo(_TwoViews):
    """The targets of a batch are its keys. The queue is no longer than the data, or it would hold each image's own."""

    distortion = Distortion(0.5)
    momentum = 0.999

    def __init__(self, network: Network, images: int, width: int = 2048) -> None:
        super().__init__(network, _projector([network.width, width, EMBEDDING], batch_norm=False))
        self.teacher = copy.deepcopy(nn.ModuleList([network, self.projector])).requires_grad_(False)
        self.queue = nn.Buffer(functional.normalize(torch.randn(min(QUEUE, images), EMBEDDING)))
        self.negatives = nn.Buffer(self.queue.clone(), persistent=False)

    def _keys(self, views: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        network, projector = self.teacher
        with autocast(views.device, dtype):
            return functional.normalize(projector(network.features(views)).float())  # type: ignore[operator]

    @torch.no_grad()
    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        queries, views = super().samples(batch, dtype)[0].unbind(1)
        student: list[torch.Tensor] = [*self.network.parameters(), *self.projector.parameters()]
        torch._foreach_lerp_(list(self.teacher.parameters()), student, 1 - self.momentum)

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
