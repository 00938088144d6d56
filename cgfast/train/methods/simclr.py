"""SimCLR (Chen et al. 2020): find each view's partner among all the views of the batch."""

from dataclasses import dataclass
from types import MappingProxyType

import torch
from torch.nn import functional

from cgfast.manipulations.distortions import Distortion
from cgfast.models.network import Network
from cgfast.train.methods.base import Method
from cgfast.train.methods.two_views import EMBEDDING, TwoViewObjective, lars_recipe, make_projector
from cgfast.train.objective import Objective, Scored
from cgfast.train.plan import DescentPlan
from cgfast.train.recipes import Basis, Recipe

TEMPERATURE = 0.1


def paper(_: Basis) -> Recipe:
    return lars_recipe(0.3)


@dataclass(frozen=True)
class SimCLR(Method):
    head_width: int = 2048

    recipes = MappingProxyType({"paper": paper})

    def objective(self, network: Network, plan: DescentPlan) -> Objective:
        return SimCLRObjective(network, make_projector([network.width, self.head_width, EMBEDDING], batch_norm=False))


class SimCLRObjective(TwoViewObjective):
    distortion = Distortion(1.0)

    def loss(self, own: torch.Tensor, everyone: torch.Tensor, first: int) -> Scored:
        return nt_xent(own, everyone, first)


def nt_xent(own: torch.Tensor, everyone: torch.Tensor, first: int) -> Scored:
    own, everyone = (functional.normalize(each.flatten(0, 1)) for each in (own, everyone))
    places = torch.arange(len(own), device=own.device) + 2 * first
    logits = (own @ everyone.T / TEMPERATURE).scatter(1, places[:, None], -torch.inf)
    partners = places ^ 1
    return functional.cross_entropy(logits, partners), (logits.argmax(1) == partners)[::2]
