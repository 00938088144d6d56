"""The weights that a run starts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from torch import nn

from cgfast.data.leaks import TrainingHistory
from cgfast.data.store.catalog import checksum
from cgfast.evaluation.history import inherited_history
from cgfast.models.network import RESNETS, Network, Weights
from cgfast.runs.backbone import SCRATCH, load_backbone


@dataclass(frozen=True, eq=False)
class InitialWeights:
    """The folds of a cross-validation share one."""

    name: str
    """As `init` gives it."""
    architecture: str
    weights: Weights | None
    """Of the backbone; None for random ones."""
    history: TrainingHistory

    @classmethod
    def load(cls, init: str, model: str | None) -> Self:
        backbone = load_backbone(init, model)
        return cls(init, backbone.architecture, backbone.weights, inherited_history(backbone))

    @property
    def is_pretrained(self) -> bool:
        return self.weights is not None

    @cached_property
    def identity(self) -> str:
        if self.weights is None:
            return SCRATCH
        sums = [checksum(value.float().contiguous().numpy()) for _, value in sorted(self.weights.items())]
        return f"weights {checksum(np.array(sums, np.uint64)):016x}"

    def network(self, classes: int, initialisation: str = "default") -> Network:
        """What is not pretrained is drawn from torch's generator."""
        network = Network(self.architecture, max(1, classes))
        if initialisation == "glorot":
            _initialise_as_glorot(network)
        if initialisation == "goyal" and self.architecture in RESNETS:
            _initialise_as_goyal(network)
        if self.weights is not None:
            network.load_backbone(self.weights, self.name)
        return network


def _initialise_as_glorot(network: Network) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _initialise_as_goyal(resnet: Network) -> None:
    """Goyal et al. (2017): each residual block starts as the identity, which steadies the first, high rate."""
    nn.init.normal_(resnet.fc.weight, std=0.01)
    for block in resnet.modules():
        if hasattr(block, "downsample"):
            nn.init.zeros_(block.get_parameter("bn3.weight" if hasattr(block, "bn3") else "bn2.weight"))
