"""The nine classes in Albumentations, torchvision and Kornia. Each function draws its own classes and parameters."""

import math
import os
import random
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from cgfast.manipulations.definitions import PAPER

Peer = Callable[[torch.Tensor, Sequence[int]], Any]
"""Takes a uint8 batch, channels last, and the labels to draw from."""


def _ranges(label: int) -> list[tuple[float, float]]:
    return [parameter.range for parameter in PAPER[label].parameters]


def _uniform_ranges(label: int) -> list[tuple[float, float]]:
    """For uniform draws. Those of a whole number are rounded down, so each value, the last too, gets a span of one."""
    return [(each.range[0], each.range[1] + 0.999 * each.whole) for each in PAPER[label].parameters]


@cache
def _albumentations() -> list[Callable[..., Any]]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it goes to the network
    import albumentations as a
    import cv2

    cv2.setNumThreads(1)
    (stds,), (factors,), (exponents,) = _ranges(4), _ranges(5), _ranges(8)
    return [
        lambda image: {"image": image},
        a.ColorJitter((1, 1), (1, 1), *_ranges(1), p=1),
        a.MultiplicativeNoise(_ranges(2)[0], per_channel=True, p=1),
        a.GaussianBlur((3, 3), *_ranges(3), p=1),
        a.GaussNoise([std / 255 for std in stds], p=1),
        a.Sharpen([(factor - 1) / 13 for factor in factors], lightness=(1, 1), p=1),  # our 3x3 kernel
        a.Equalize(p=1),
        a.Posterize(*_ranges(7), p=1),
        a.RandomGamma([max(1, 100 * exponent) for exponent in exponents], p=1),  # in hundredths, from 1
    ]


def albumentations(images: torch.Tensor, labels: Sequence[int]) -> list[np.ndarray]:
    transforms = _albumentations()
    return [transforms[random.choice(labels)](image=image)["image"] for image in images.permute(0, 2, 3, 1).numpy()]


def torchvision_by_sample(images: torch.Tensor, labels: Sequence[int]) -> list[torch.Tensor]:
    from torchvision.transforms.v2 import functional as f

    operations: list[Callable[..., torch.Tensor]] = [
        lambda x: x,
        lambda x, saturation, hue: f.adjust_hue(f.adjust_saturation(x, saturation), hue),
        lambda x, *factors: (x * torch.tensor(factors, device=x.device).view(3, 1, 1)).clamp_(0, 255).byte(),
        lambda x, sigma: f.gaussian_blur(x, [3, 3], [sigma, sigma]),
        lambda x, std: torch.randn_like(x, dtype=torch.float32).mul_(std).add_(x).clamp_(0, 255).byte(),
        f.adjust_sharpness,
        f.equalize,
        lambda x, bits: f.posterize(x, int(bits)),
        f.adjust_gamma,
    ]
    drawn = random.choices(labels, k=len(images))
    return [
        operations[label](image, *(random.uniform(*each) for each in _uniform_ranges(label)))
        for image, label in zip(images.contiguous(), drawn, strict=True)  # planar is its faster layout
    ]


def kornia_by_class(images: torch.Tensor, labels: Sequence[int]) -> torch.Tensor:
    from kornia import enhance, filters

    operations: list[Callable[..., torch.Tensor]] = [
        lambda x: x,
        lambda x, s, hue: enhance.adjust_hue(enhance.adjust_saturation_with_gray_subtraction(x, s), 2 * math.pi * hue),
        lambda x, *factors: x * torch.stack(factors, 1)[..., None, None],
        lambda x, sigma: filters.gaussian_blur2d(x, (3, 3), torch.stack([sigma, sigma], 1)),
        lambda x, std: x.addcmul_(torch.randn_like(x), std.view(-1, 1, 1, 1), value=1 / 255),
        enhance.sharpness,
        enhance.equalize,
        lambda x, bits: enhance.posterize(x, bits.int()),
        enhance.adjust_gamma,
    ]
    drawn = torch.tensor(random.choices(labels, k=len(images)))
    out = images.contiguous().clone()
    for label in set(drawn.tolist()) - {0}:
        rows = torch.nonzero(drawn == label)[:, 0].to(images.device)
        params = (torch.empty(len(rows), device=images.device).uniform_(*each) for each in _uniform_ranges(label))
        out[rows] = operations[label](out[rows] / 255, *params).mul_(255).clamp_(0, 255).round_().byte()
    return out
