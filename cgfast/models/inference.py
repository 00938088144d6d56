"""A frozen network, made ready to score crops."""

import copy
from itertools import pairwise

import torch
from torch import nn
from torch.backends import cudnn

from cgfast.models.network import TIMM, Network
from cgfast.models.precision import autocast
from cgfast.normalization import normalize

CPU_BATCH_PIXELS = 8 * 224 * 224  # larger batches spill out of the cache and run slower
GPU_BATCH_PIXELS = 256 * 224 * 224


def _fold_batch_norm(module: nn.Module) -> None:
    """In our own architectures, a BatchNorm that is defined right after a convolution also runs right after it."""
    for parent in list(module.modules()):
        for (name, conv), (next_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, next_name, nn.Identity())


class Frozen:
    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self._dtype = device, dtype
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        if not network.architecture.startswith(TIMM):
            _fold_batch_norm(self.network)
            self.network.backbone.to(dtype)  # once, where autocast would do it for every batch
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def batch_size(self, size: int) -> int:
        return max(1, (CPU_BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS) // size**2)

    @torch.no_grad()
    def features(self, crops: torch.Tensor) -> torch.Tensor:
        """float32 features of uint8 N x 3 x H x W crops."""
        # On a GPU, "float32" convolutions would otherwise keep only ten bits.
        with autocast(self.device, self._dtype), cudnn.flags(None, None, None, None, allow_tf32=False):
            parts = crops.to(self.device).split(self.batch_size(crops.shape[-1]))
            return torch.cat([self.network.features(normalize(part, self._dtype)).float() for part in parts])

    def probabilities(self, crops: torch.Tensor) -> torch.Tensor:
        return self.network.head(self.features(crops)).cpu().double().softmax(1)
