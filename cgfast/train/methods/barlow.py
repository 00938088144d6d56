"""Barlow Twins (Zbontar et al. 2021): make the cross-correlation of two views' embeddings the identity."""

from dataclasses import dataclass
from types import MappingProxyType

import torch
from torch.nn import functional

from cgfast.manipulations.distortions import Distortion
from cgfast.models.network import Network
from cgfast.train.methods.base import Method
from cgfast.train.methods.two_views import TwoViewObjective, lars_recipe, make_projector
from cgfast.train.objective import Objective, Scored
from cgfast.train.plan import DescentPlan
from cgfast.train.recipes import Basis, Recipe

OFF_DIAGONAL_WEIGHT = 0.0051


def paper(_: Basis) -> Recipe:
    return lars_recipe(0.2)


@dataclass(frozen=True)
class BarlowTwins(Method):
    head_width: int = 8192

    recipes = MappingProxyType({"paper": paper})

    def objective(self, network: Network, plan: DescentPlan) -> Objective:
        return BarlowObjective(network, make_projector([network.width, *[self.head_width] * 3], batch_norm=True))


class BarlowObjective(TwoViewObjective):
    distortion = Distortion(0.5, blur=(1.0, 0.1), solarize=(0.0, 0.2))

    def loss(self, own: torch.Tensor, everyone: torch.Tensor, first: int) -> Scored:
        loss, matched = redundancy(everyone)
        return loss, matched[first : first + len(own)]


def redundancy(pairs: torch.Tensor) -> Scored:
    """For N x 2 x D embeddings, the distance of their cross-correlation C from the identity.

    |C|^2 is the inner product of the two views' N x N Gram matrices, so the D x D matrix is never formed.
    """
    a, b = ((pairs - pairs.mean(0)) * (pairs.var(0, correction=0) + 1e-5).rsqrt()).unbind(1)
    diagonal = (a * b).mean(0)
    off_diagonal = ((a @ a.T) * (b @ b.T)).sum() / len(a) ** 2 - diagonal.square().sum()
    matched = (a @ functional.normalize(b).T).argmax(1) == torch.arange(len(a), device=a.device)
    return (1 - diagonal).square().sum() + OFF_DIAGONAL_WEIGHT * off_diagonal, matched
