"""What images go through after they are made, for measuring how much of a score survives it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from cgfast.data.processing import Processing
from cgfast.manipulations.augment import Augment
from cgfast.manipulations.making import manipulation
from cgfast.seeds import sample_seeds

Change = Callable[[np.ndarray, int], np.ndarray]
"""From an image and its index to the changed image."""

EQUALISED = Processing(short_side=512, jpeg_quality=75)


def _manipulated(kind: str, **values: Any) -> Change:
    return partial(_augment, Augment([manipulation(kind, **values)]))


def _augment(augment: Augment, pixels: np.ndarray, index: int) -> np.ndarray:
    image = torch.from_numpy(np.require(pixels, requirements=("C", "W"))[None]).permute(0, 3, 1, 2)
    seeds = torch.from_numpy(sample_seeds(0, 0, np.array([index])))
    return augment(image, seeds)[0].permute(1, 2, 0).numpy()


def _rescale(factor: float, pixels: np.ndarray, _: int) -> np.ndarray:
    """To another size, as conversion does it. A manipulation keeps the size, so `resample` would come back."""
    return Processing(short_side=max(1, round(factor * min(pixels.shape[:2])))).apply(pixels)


def _equalise(pixels: np.ndarray, _: int) -> np.ndarray:
    return EQUALISED.apply(pixels)


SWEEP: list[tuple[str, float | str, Change]] = [
    *(("JPEG quality", quality, _manipulated("jpeg", quality=quality)) for quality in (95, 75, 50, 30)),
    *(("rescale", factor, partial(_rescale, factor)) for factor in (1.5, 0.75, 0.5)),
    *(("noise", deviation, _manipulated("noise", std=deviation)) for deviation in (2, 5, 10)),
    ("equalised", f"short side {EQUALISED.short_side}, JPEG quality {EQUALISED.jpeg_quality}", _equalise),
]
