"""Normalising images that no kernel has touched, as the fused kernels do."""

from functools import cache

import torch

from cgfast.manipulations.program import SCALE, SHIFT


@cache
def _constants(device: torch.device) -> tuple[torch.Tensor, ...]:
    # Made outside inference mode, so that a later training step may use them too.
    with torch.inference_mode(False):
        return tuple(torch.tensor(values).view(3, 1, 1).to(device) for values in (SHIFT, SCALE))


def normalize(images: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """From grey levels, N x 3 x H x W, to ImageNet's zero mean and unit deviation, in the same memory layout."""
    shift, scale = _constants(images.device)
    return images.to(torch.float32, copy=True).mul_(scale).add_(shift).to(dtype)
