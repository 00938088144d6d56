"""From grey levels to what a network takes: by ImageNet's mean and deviation, as every model here does, or others."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import torch

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Normalization(NamedTuple):
    """A normalised value is level * scale + shift, with a number for each channel."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]

    @classmethod
    def of(cls, mean: Sequence[float], std: Sequence[float]) -> Self:
        """Both are for levels from 0 to 1."""
        return cls(tuple(1 / (255 * each) for each in std), tuple(-a / b for a, b in zip(mean, std, strict=True)))


IMAGENET = Normalization.of(MEAN, STD)


@lru_cache(maxsize=64)
def _constants(by: Normalization, device: torch.device) -> tuple[torch.Tensor, ...]:
    # Made outside inference mode, so that a later training step may use them too.
    with torch.inference_mode(False):
        return tuple(torch.tensor(values).view(3, 1, 1).to(device) for values in by)


def normalize(images: torch.Tensor, dtype: torch.dtype = torch.float32, by: Normalization = IMAGENET) -> torch.Tensor:
    """From grey levels, N x 3 x H x W, to zero mean and unit deviation, in the same memory layout."""
    scale, shift = _constants(by, images.device)
    return images.to(torch.float32, copy=True).mul_(scale).add_(shift).to(dtype)
