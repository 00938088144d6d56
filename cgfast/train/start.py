"""The weights that a run starts from."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from torch import nn

from cgfast.data.store.catalog import checksum
from cgfast.models.network import ENET, RESNETS, Network, Weights
from cgfast.runs.config import Config
from cgfast.runs.model_file import SCRATCH, imagenet, starting_point
from cgfast.runs.seen import Seen
from cgfast.train.probe import Features
from cgfast.train.recipes import Recipe, name_of

EARLY_LAYERS = ("conv1", "bn1", "layer1", "layer2")


@dataclass
class Start:
    """What --init resolved to. The folds of a cross-validation share one."""

    init: str
    architecture: str
    weights: Weights | None
    seen: Seen = field(default_factory=Seen)
    features: Features = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config) -> Self:
        pretrained = config.stage != "pretext" and name_of(config) == "fast" and config.model != ENET
        init, model = (
            (config.init or SCRATCH, config.model) if config.init or not pretrained else (imagenet(config.model), None)
        )
        return cls(init, *starting_point(init, model), Seen.by(init))

    def identity(self) -> str:
        if self.weights is None:
            return SCRATCH
        sums = [checksum(value.float().contiguous().numpy()) for _, value in sorted(self.weights.items())]
        return f"weights {checksum(np.array(sums, np.uint64)):016x}"

    def network(self, classes: int, recipe: Recipe) -> Network:
        network = Network(self.architecture, classes)
        for layer in network.modules() if recipe.initialisation == "glorot" else ():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        if recipe.initialisation == "goyal" and self.architecture in RESNETS:
            # Goyal et al. (2017): each residual block starts as the identity, which steadies the first, high rate.
            nn.init.normal_(network.fc.weight, std=0.01)
            for block in network.modules():
                if hasattr(block, "downsample"):
                    nn.init.zeros_(block.get_parameter("bn3.weight" if hasattr(block, "bn3") else "bn2.weight"))
        if self.weights is not None:
            network.load_backbone(self.weights, self.init)
            for name in EARLY_LAYERS if recipe.freeze_early and self.architecture in RESNETS else ():
                network.backbone.get_submodule(name).requires_grad_(False)
        return network
