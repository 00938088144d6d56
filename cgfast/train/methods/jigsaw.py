"""Jigsaw (Noroozi and Favaro 2016): tell in which order nine patches of a photo have been dealt."""

from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np
import torch
from torch import nn

from cgfast import seeds as rng
from cgfast.loading.loader import Batch
from cgfast.manipulations.program import GREY
from cgfast.models.network import Network
from cgfast.normalization import normalize
from cgfast.train.methods.base import Method
from cgfast.train.objective import Objective, Samples
from cgfast.train.plan import DescentPlan
from cgfast.train.recipes import Basis, Recipe, paper_pretraining

# A crop of 255 px has nine cells of 85, and each gives a patch of 64; other sizes keep those proportions.
PATCH_SHARE = 64 / 255
GREY_CHANCE = 0.66


def paper(basis: Basis) -> Recipe:
    return replace(paper_pretraining(basis), size=255)


@dataclass(frozen=True)
class Jigsaw(Method):
    orders: int = 2000
    head_width: int = 1000

    recipes = MappingProxyType({"paper": paper})
    input_share = PATCH_SHARE

    def objective(self, network: Network, plan: DescentPlan) -> Objective:
        return JigsawObjective(network, self.orders, self.head_width)


class JigsawObjective(Objective):
    def __init__(self, network: Network, orders: int, width: int) -> None:
        super().__init__(network, [])
        network.fc.requires_grad_(False)
        self.permutations = nn.Buffer(torch.from_numpy(far_apart_permutations(orders)), persistent=False)
        self.embed = nn.Sequential(nn.Linear(network.width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Linear(9 * width, orders)

    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        draws = rng.bits(batch.seeds, torch.arange(20, device=batch.seeds.device) + rng.Stream.AUGMENT)
        labels = draws[:, 0] % len(self.permutations)
        is_grey = draws[:, 1] < GREY_CHANCE * 2**rng.BITS
        patches = _cut_patches(batch.images, self.permutations[labels], draws[:, 2:].view(-1, 2, 9))
        grey = sum(weight * patches[:, :, channel, None] for channel, weight in enumerate(GREY)).floor()  # type: ignore[union-attr]
        patches = torch.where(is_grey.view(-1, 1, 1, 1, 1), grey, patches)
        patches = patches.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        return normalize(patches, dtype).unflatten(0, (-1, 9)), labels

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        embeddings = self.embed(self.network.features(inputs.flatten(0, 1)))
        return self.head(embeddings.view(len(inputs), -1)).float()


def _cut_patches(images: torch.Tensor, cells: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """N x 9 patches, each from a drawn place in its cell."""
    cell_side = images.shape[-1] // 3
    side = round(3 * cell_side * PATCH_SHARE)
    jitter = draws % (cell_side - side + 1)
    tops, lefts = cells // 3 * cell_side + jitter[:, 0], cells % 3 * cell_side + jitter[:, 1]
    rows = torch.arange(len(images), device=images.device)[:, None]
    return images.unfold(2, side, 1).unfold(3, side, 1)[rows, :, tops, lefts]


def far_apart_permutations(count: int) -> np.ndarray:
    """Orders of nine patches, each the farthest (in Hamming distance) from its nearest predecessor."""
    keys = rng.uniform(rng.sample_seeds(0, 0, np.arange(40_000)), rng.Stream.AUGMENT, 9)
    columns = np.ascontiguousarray(keys.argsort(1, kind="stable").T, np.uint8)
    nearest, chosen = np.full(len(keys), 9, np.uint8), []
    for _ in range(count):
        chosen.append(columns[:, nearest.argmax()])
        nearest = np.minimum(nearest, (columns != chosen[-1][:, None]).sum(0, dtype=np.uint8))
    return np.array(chosen, np.int64)
