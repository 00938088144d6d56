"""Starting a ResNet's first convolution as a whitening of 3x3 patches.

Nearly all the variance of a photo lies in its slow changes, so random filters pass little of the fine detail in
which manipulations show, and training spends long finding it. Whitened filters pass every frequency alike.
"""

from typing import Any

import torch
from torch.nn import functional

SIDE = 3
VARIANCE_FLOOR = 1e-3


@torch.no_grad()
def whiten_stem(conv: Any, images: torch.Tensor) -> None:
    """`images` are normalised training samples on the CPU. The layer keeps its shape and goes on learning."""
    patches = functional.unfold(images.double(), SIDE, stride=SIDE).transpose(1, 2).flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + VARIANCE_FLOOR).sqrt()).T.float()
    mixtures = torch.randn(conv.out_channels // 2 - len(filters), len(filters)) @ filters
    filters = functional.normalize(torch.cat([filters, mixtures])).view(-1, 3, SIDE, SIDE)
    # Each filter comes with its negative, so that the ReLU after it loses nothing.
    conv.weight.copy_(functional.pad(torch.cat([filters, -filters]), [(conv.kernel_size[0] - SIDE) // 2] * 4))
