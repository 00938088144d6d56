"""What images go through after they are made, for measuring how much of a score survives it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cgfast.data.processing import Processing

Change = Callable[[np.ndarray, int], np.ndarray]
"""From an image and its index to the changed image."""

EQUALISED = Processing(short_side=512, jpeg_quality=75)


def _recompress(quality: int, pixels: np.ndarray, _: int) -> np.ndarray:
    return Processing(jpeg_quality=quality).apply(pixels)


def _rescale(factor: float, pixels: np.ndarray, _: int) -> np.ndarray:
    return Processing(short_side=max(1, round(factor * min(pixels.shape[:2])))).apply(pixels)


def _add_noise(deviation: float, pixels: np.ndarray, index: int) -> np.ndarray:
    noise = np.random.default_rng(index).standard_normal(pixels.shape, np.float32)
    return np.rint(pixels + deviation * noise).clip(0, 255).astype(np.uint8)


def _equalise(pixels: np.ndarray, _: int) -> np.ndarray:
    return EQUALISED.apply(pixels)


SWEEP: list[tuple[str, float | str, Change]] = [
    *(("JPEG quality", quality, partial(_recompress, quality)) for quality in (95, 75, 50, 30)),
    *(("rescale", factor, partial(_rescale, factor)) for factor in (1.5, 0.75, 0.5)),
    *(("noise", deviation, partial(_add_noise, deviation)) for deviation in (2, 5, 10)),
    ("equalised", f"short side {EQUALISED.short_side}, JPEG quality {EQUALISED.jpeg_quality}", _equalise),
]
