"""The weights that a run starts from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from torch import nn

from cgfast.data.catalog import checksum
from cgfast.models.network import ENET, RESNETS, TIMM, Network, Weights
from cgfast.runs.config import Config
from cgfast.runs.folder import RunFolder, load_arrays
from cgfast.runs.model_file import SCRATCH, model_path, read_card, starting_point
from cgfast.train.probe import Features
from cgfast.train.recipes import Recipe, name_of

EARLY_LAYERS = ("conv1", "bn1", "layer1", "layer2")


def seen_by(init: str | None) -> dict[str, np.ndarray]:
    """What the weights of `init` were trained on with labels, if a run of ours made them."""
    if init in (None, SCRATCH) or str(init).startswith(TIMM):
        return {}
    path = model_path(Path(str(init)))
    card, seen = read_card(path), RunFolder(path.parent).seen
    return load_arrays(seen) if card and card.used_labels and seen.is_file() else {}


@dataclass
class Start:
    """What --init resolved to. The folds of a cross-validation share one."""

    init: str
    architecture: str
    weights: Weights | None
    features: Features = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config) -> Self:
        init, model = config.init or SCRATCH, config.model
        if not config.init and config.stage != "pretext" and name_of(config) == "fast" and model != ENET:
            init, model = TIMM + (model or "resnet50").removeprefix(TIMM), None
        return cls(init, *starting_point(init, model))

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
        if self.weights is not None:
            network.load_backbone(self.weights, self.init)
            for name in EARLY_LAYERS if recipe.freeze_early and self.architecture in RESNETS else ():
                network.backbone.get_submodule(name).requires_grad_(False)
        return network
