"""What SimCLR, MoCo and Barlow Twins share: each sees two views of an image.

Their "accuracy" is how often a view's own partner is its best match. Validation batches differ between ranks, so there
each rank keeps to its own rows.
"""

from itertools import pairwise

import torch
from torch import nn

from cgfast.loading.loader import Batch
from cgfast.manipulations.distortions import Distortion
from cgfast.models.network import Network
from cgfast.models.precision import autocast
from cgfast.seeds import Stream, derive
from cgfast.train.collectives import gather, rank_and_count
from cgfast.train.objective import Objective, Samples, Scored
from cgfast.train.recipes import Recipe

EMBEDDING = 128


def lars_recipe(learning_rate: float) -> Recipe:
    return Recipe(
        epochs=105,
        optimizer="lars",
        learning_rate=learning_rate,
        scales_rate=True,
        weight_decay=1e-6,
        schedule="cosine",
        warm_up=10 / 105,
        views=2,
    )


def make_projector(widths: list[int], batch_norm: bool) -> nn.Sequential:
    layers = nn.Sequential()
    for before, after in pairwise(widths[:-1]):
        layers.append(nn.Linear(before, after, bias=not batch_norm))
        if batch_norm:
            layers.append(nn.BatchNorm1d(after))
        layers.append(nn.ReLU())
    return layers.append(nn.Linear(widths[-2], widths[-1], bias=not batch_norm))


class TwoViewObjective(Objective):
    distortion: Distortion

    def __init__(self, network: Network, projector: nn.Module) -> None:
        super().__init__(network, [])
        network.fc.requires_grad_(False)
        self.projector = projector

    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        return self.distortion(batch.images, batch.seeds, dtype).unflatten(0, (-1, 2)), batch.indices[::2]

    def chain_seeds(self, batch: Batch) -> torch.Tensor:
        """The distortion is a chain too, and with the same seeds the two would draw alike."""
        return derive(batch.seeds, Stream.AUGMENT)

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> Scored:
        pairs = self.projector(self.network.features(inputs.flatten(0, 1))).float().unflatten(0, (-1, 2))
        with autocast(pairs.device, torch.float32):
            if not self.training:
                return self.loss(pairs, pairs, 0)
            rank, _ = rank_and_count()
            return self.loss(pairs, gather(pairs), rank * len(pairs))

    def loss(self, own: torch.Tensor, everyone: torch.Tensor, first: int) -> Scored:
        """For the images `own` (N x 2 x D), which stand in `everyone` from row `first` on."""
        raise NotImplementedError
