"""RotNet (Gidaris et al. 2018): tell by how much a photo has been turned."""

from dataclasses import dataclass
from types import MappingProxyType

import torch

from cgfast import seeds as rng
from cgfast.data.subsets import Subset
from cgfast.loading.loader import Batch
from cgfast.models.network import Network
from cgfast.normalization import normalize
from cgfast.train.methods.base import Method
from cgfast.train.objective import Objective, Samples
from cgfast.train.plan import DescentPlan
from cgfast.train.recipes import paper_pretraining

ANGLES = ["0", "90", "180", "270"]


@dataclass(frozen=True)
class RotNet(Method):
    recipes = MappingProxyType({"paper": paper_pretraining})

    def classes(self, train: Subset) -> list[str]:
        return ANGLES

    def objective(self, network: Network, plan: DescentPlan) -> Objective:
        return RotationObjective(network, ANGLES)


class RotationObjective(Objective):
    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        counter = torch.arange(1, device=batch.seeds.device) + rng.Stream.AUGMENT
        turns = rng.bits(batch.seeds, counter)[:, 0] % 4
        images = torch.where((turns % 2 == 1).view(-1, 1, 1, 1), batch.images.rot90(1, (2, 3)), batch.images)
        images = torch.where((turns >= 2).view(-1, 1, 1, 1), images.flip(2, 3), images)
        return normalize(images.contiguous(memory_format=torch.channels_last), dtype), turns
