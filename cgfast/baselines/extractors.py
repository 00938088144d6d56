"""From an image to one row of features, in two stages: one for worker threads and one for batches."""

from typing import Protocol

import numpy as np
import torch

from cgfast.baselines.texture import PARTS, resize, texture_features
from cgfast.data.dataset import Dataset
from cgfast.errors import check_choice
from cgfast.loading.pooling import over_views
from cgfast.loading.views import views_of
from cgfast.models.inference import Frozen
from cgfast.models.network import Network, Weights, check_size
from cgfast.models.precision import choose_dtype
from cgfast.runs.model_file import imagenet, starting_point
from cgfast.terminal import Progress

TEXTURE = "texture"
IMAGENET = "timm:resnet50.tv_in1k"  # the nearest to the Keras weights of Rezende et al.


class Extractor(Protocol):
    architecture: str
    size: int
    batch_size: int

    def views(self, pixels: np.ndarray) -> np.ndarray: ...

    def features(self, views: np.ndarray) -> np.ndarray: ...

    def weights(self) -> Weights: ...


class Texture:
    architecture, size, batch_size = TEXTURE, 256, 16

    def views(self, pixels: np.ndarray) -> np.ndarray:
        return texture_features(resize(pixels))[None]

    def features(self, views: np.ndarray) -> np.ndarray:
        return views

    def weights(self) -> Weights:
        return {}


def texture_columns(parts: str) -> list[int]:
    """The columns of a combination such as "colour+lbp"."""
    for part in parts.split("+"):
        check_choice("texture feature", part, PARTS)
    return [column for part, columns in PARTS.items() if part in parts.split("+") for column in columns]


class Deep:
    """A frozen backbone's pooled features of the whole image, squeezed to a square."""

    def __init__(
        self, architecture: str, weights: Weights | None, size: int, device: torch.device, precision: str
    ) -> None:
        self._network = Network(architecture, 1)
        if weights is not None:
            self._network.load_backbone(weights, "--init")
        check_size(architecture, size)
        self._frozen = Frozen(self._network, device, choose_dtype(precision, device))
        self.architecture, self.size, self.batch_size = architecture, size, 4 * self._frozen.batch_size(size)

    @classmethod
    def from_init(
        cls, init: str | None, model: str | None, size: int, device: torch.device, precision: str, seed: int = 0
    ) -> "Deep":
        torch.manual_seed(seed)
        start = starting_point(init, model) if init else starting_point(imagenet(model) if model else IMAGENET, None)
        return cls(*start, size, device, precision)

    def views(self, pixels: np.ndarray) -> np.ndarray:
        return views_of(pixels, self.size, "whole", "center")

    def features(self, views: np.ndarray) -> np.ndarray:
        return self._frozen.features(torch.from_numpy(views).permute(0, 3, 1, 2)).cpu().numpy()

    def weights(self) -> Weights:
        return {key: value for key, value in self._network.weights().items() if not key.startswith("fc.")}


def extract(extractor: Extractor, data: Dataset) -> np.ndarray:
    """A row an image."""
    rows = []
    with Progress("features", len(data)) as progress:
        for _, row in over_views(
            range(len(data)), lambda i: (i, extractor.views(data.image(i))), extractor.features, extractor.batch_size
        ):
            rows.append(row)
            progress.advance()
    return np.concatenate(rows)  # type: ignore[arg-type]
