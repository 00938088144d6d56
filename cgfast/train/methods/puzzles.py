"""RotNet (Gidaris et al. 2018) and Jigsaw (Noroozi and Favaro 2016)."""

import numpy as np
import torch
from torch import nn

from cgfast import seeds as rng
from cgfast.loading.loader import Batch
from cgfast.manipulations.program import GREY
from cgfast.models.network import Network
from cgfast.normalization import normalize
from cgfast.train.objectives import Objective, Samples

ANGLES = ["0", "90", "180", "270"]
PERMUTATIONS = 2000
GREY_CHANCE = 0.66


def _draw(seeds: torch.Tensor, count: int) -> torch.Tensor:
    return rng.bits(seeds, torch.arange(count, device=seeds.device) + rng.Stream.AUGMENT)


class RotNet(Objective):
    def __init__(self, network: Network) -> None:
        super().__init__(network, ANGLES)

    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        turns = _draw(batch.seeds, 1)[:, 0] % 4
        images = torch.where((turns % 2 == 1).view(-1, 1, 1, 1), batch.images.rot90(1, (2, 3)), batch.images)
        images = torch.where((turns >= 2).view(-1, 1, 1, 1), images.flip(2, 3), images)
        return normalize(images.contiguous(memory_format=torch.channels_last), dtype), turns


def far_apart_permutations(count: int) -> np.ndarray:
    """Orders of nine patches, each the farthest (in Hamming distance) from its nearest predecessor."""
    keys = rng.uniform(rng.sample_seeds(0, 0, np.arange(40_000)), rng.Stream.AUGMENT, 9)
    columns = np.ascontiguousarray(keys.argsort(1, kind="stable").T, np.uint8)
    nearest, chosen = np.full(len(keys), 9, np.uint8), []
    for _ in range(count):
        chosen.append(columns[:, nearest.argmax()])
        nearest = np.minimum(nearest, (columns != chosen[-1][:, None]).sum(0, dtype=np.uint8))
    return np.array(chosen, np.int64)


class Jigsaw(Objective):
    """A crop of 255 px has nine cells of 85, and each gives a patch of 64; other sizes keep those proportions."""

    input_share = 64 / 255

    def __init__(self, network: Network, orders: int = PERMUTATIONS, width: int = 1000) -> None:
        super().__init__(network, [])
        network.fc.requires_grad_(False)
        self.permutations = nn.Buffer(torch.from_numpy(far_apart_permutations(orders)), persistent=False)
        self.embed = nn.Sequential(nn.Linear(network.width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Linear(9 * width, orders)

    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        draws, cell = _draw(batch.seeds, 20), batch.images.shape[-1] // 3
        side = round(3 * cell * self.input_share)
        labels = draws[:, 0] % len(self.permutations)
        cells, jitter = self.permutations[labels], draws[:, 2:].view(-1, 2, 9) % (cell - side + 1)
        places = batch.images.unfold(2, side, 1).unfold(3, side, 1)
        rows = torch.arange(len(labels), device=labels.device)[:, None]
        patches = places[rows, :, cells // 3 * cell + jitter[:, 0], cells % 3 * cell + jitter[:, 1]]
        grey = sum(weight * patches[:, :, channel, None] for channel, weight in enumerate(GREY)).floor()  # type: ignore[union-attr]
        patches = torch.where((draws[:, 1] < GREY_CHANCE * 2**rng.BITS).view(-1, 1, 1, 1, 1), grey, patches)
        patches = patches.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        return normalize(patches, dtype).unflatten(0, (-1, 9)), labels

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.embed(self.network.features(inputs.flatten(0, 1))).view(len(inputs), -1)).float()
