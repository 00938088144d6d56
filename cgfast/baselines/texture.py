"""The 305 colour and texture features of Kumar and Chennamma (2021)."""

import numpy as np
from PIL import Image

from cgfast.baselines.haralick import haralick
from cgfast.kernels import cached, copy

SIDE = 256
BLOCKS = (4, 2)
POINTS = 16
PATTERNS = POINTS * (POINTS - 1) + 3
PARTS = {"colour": range(48), "glcm": range(48, 62), "lbp": range(62, 62 + PATTERNS)}

_ANGLES = 2 * np.pi * np.arange(POINTS) / POINTS
_OFFSETS = np.round(np.stack([-np.sin(_ANGLES), np.cos(_ANGLES)], 1), 5)


def _pattern_numbers() -> np.ndarray:
    """For each 16-bit code, its bin: no ones, then each run of ones at each rotation, all ones, and the rest."""
    numbers = np.full(1 << POINTS, PATTERNS - 1, np.uint8)
    numbers[0], numbers[-1] = 0, PATTERNS - 2
    for ones in range(1, POINTS):
        for rotation in range(POINTS):
            numbers[sum(1 << (bit - rotation) % POINTS for bit in range(ones))] = 1 + (ones - 1) * POINTS + rotation
    return numbers


_NUMBERS = _pattern_numbers()


@cached
def _pattern_counts(grey: np.ndarray, offsets: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Flat regions are ties that rounding decides, so the interpolation is float64 and in scikit-image's order."""
    height, width = grey.shape
    padded = np.zeros((height + 3, width + 3))
    for y in range(height):
        copy(grey[y], padded[y + 1, 1:])
    across = np.empty((POINTS, width))
    for point in range(POINTS):
        for x in range(width):
            across[point, x] = (x + offsets[point, 1]) - np.floor(x + offsets[point, 1])
    counts, codes = np.zeros(PATTERNS), np.empty(width, np.int64)
    for y in range(height):
        codes[:] = 0
        centres = padded[y + 1, 1:]
        for point in range(POINTS):
            top, left = np.floor(y + offsets[point, 0]), int(np.floor(offsets[point, 1])) + 1
            down, right = (y + offsets[point, 0]) - top, across[point]
            upper, lower = padded[int(top) + 1, left:], padded[int(top) + 2, left:]
            for x in range(width):
                above = (1 - right[x]) * upper[x] + right[x] * upper[x + 1]
                below = (1 - right[x]) * lower[x] + right[x] * lower[x + 1]
                codes[x] |= np.int64((1 - down) * above + down * below >= centres[x]) << point
        for x in range(width):
            counts[numbers[codes[x]]] += 1
    return counts


def _colour(pixels: np.ndarray) -> np.ndarray:
    """Block by block, in reading order: the means of red, green and blue, then each as a percentage of the three."""
    rows, columns = BLOCKS
    sums = pixels.reshape(rows, SIDE // rows, -1).sum(1, dtype=np.uint16).reshape(rows * columns, -1, 3).sum(1)
    means = sums / (SIDE * SIDE / rows / columns)
    return np.hstack([means, 100 * means / means.sum(1, keepdims=True).clip(min=1e-12)]).ravel()


def resize(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def texture_features(image: Image.Image) -> np.ndarray:
    """Of an RGB image that `resize` made."""
    grey = np.asarray(image.convert("L"))
    return np.concatenate(
        [_colour(np.asarray(image)), haralick(grey), _pattern_counts(grey, _OFFSETS, _NUMBERS) / grey.size]
    )
