"""The quantisation tables that libjpeg, and most other encoders, make from a quality setting."""

from functools import lru_cache

import numpy as np

# The examples of the JPEG standard (annex K), which stand for quality 50.
_LUMA = [
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
]
_CHROMA = np.full((8, 8), 99)
_CHROMA[:4, :4] = [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]

_QUALITIES = np.arange(1, 101)
_PER_CENTS = np.where(_QUALITIES < 50, 5000 // _QUALITIES, 200 - 2 * _QUALITIES)
STEPS_BY_QUALITY = (
    ((np.multiply.outer(_PER_CENTS, np.array([_LUMA, _CHROMA])) + 50) // 100).clip(1, 255).astype(np.uint8)
)
"""100 x 2 x 8 x 8: for each quality from 1 on, luma's and chroma's steps by vertical and horizontal frequency."""


@lru_cache(maxsize=4096)
def nearest_quality(luma_sum: int) -> int:
    return 1 + int(np.abs(STEPS_BY_QUALITY[:, 0].sum((1, 2), np.int64) - luma_sum).argmin())
