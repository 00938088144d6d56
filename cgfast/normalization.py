"""ImageNet's mean and deviation, which every model here takes its input in."""

from functools import cache

import torch

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
# A normalised value is level * SCALE + SHIFT.
SCALE = tuple(1 / (255 * std) for std in STD)
SHIFT = tuple(-mean / std for mean, std in zip(MEAN, STD, strict=True))


@cache
def _constants(device: torch.device) -> tuple[torch.Tensor, ...]:
    # Made outside inference mode, so that a later training step may use them too.
    with torch.inference_mode(False):
        return tuple(torch.tensor(values).view(3, 1, 1).to(device) for values in (SHIFT, SCALE))


def normalize(images: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """From grey levels, N x 3 x H x W, to ImageNet's zero mean and unit deviation, in the same memory layout."""
    shift, scale = _constants(images.device)
    return images.to(torch.float32, copy=True).mul_(scale).add_(shift).to(dtype)
