"""The chain that makes the views of contrastive learning: colour distortion, blur and solarising."""

from dataclasses import dataclass
from functools import cache

import torch

from cgfast.manipulations.augment import Augment
from cgfast.manipulations.chain import Link
from cgfast.manipulations.making import manipulation
from cgfast.manipulations.program import MOST_RADIUS


@dataclass(frozen=True)
class Distortion:
    """Rows alternate between the first and second view of an image, and the chances are for each of those."""

    strength: float
    blur: tuple[float, float] = (0.5, 0.5)
    solarize: tuple[float, float] = (0.0, 0.0)
    backend: str = "auto"

    def __call__(self, images: torch.Tensor, seeds: torch.Tensor, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        """Normalised if `dtype` is a floating-point type. The blur is a tenth of the image wide at most."""
        augment = chain(self, min(min(images.shape[2:]) // 20, MOST_RADIUS))
        return augment(images, seeds, normalize=dtype != torch.uint8, dtype=dtype)


@cache
def chain(distortion: Distortion, most_radius: int) -> Augment:
    reach, turn = 0.8 * distortion.strength, 0.2 * distortion.strength
    jitters = [manipulation(kind, factor=(1 - reach, 1 + reach)) for kind in ("brightness", "contrast", "saturation")]
    links = [
        Link((*jitters, manipulation("hue", hue=(-turn, turn))), (0.8,), is_shuffled=True),
        Link((manipulation("grey"),), (0.2,)),
        Link((manipulation("gaussian", sigma=(0.1, 2), most_radius=most_radius),), distortion.blur),
    ]
    if any(distortion.solarize):
        links.append(Link((manipulation("solarize"),), distortion.solarize))
    return Augment(links, distortion.backend)
