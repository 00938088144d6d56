"""Gaussian blur on the CPU, a row at a time: down the columns into one line of floats, then along that line."""

import math

import numpy as np
from numpy import float32 as f32

from cgfast.manipulations.numba_backend.common import Scalar, kernel, to_level


@kernel
def _half_kernel(sigma: Scalar, radius: int) -> np.ndarray:
    """The weights at distances 0 to `radius`."""
    taps, total = np.empty(radius + 1, f32), -1.0
    for distance in range(radius + 1):
        taps[distance] = math.exp(-0.5 * (distance / sigma) ** 2)
        total += 2 * taps[distance]
    for distance in range(radius + 1):
        taps[distance] /= total
    return taps


@kernel
def gaussian(source: np.ndarray, target: np.ndarray, height: int, width: int, sigma: Scalar, radius: int) -> None:
    radius = max(0, min(radius, height - 1, width - 1))
    taps, line, margin = _half_kernel(sigma, radius), 3 * width, 3 * radius
    padded, sums = np.empty(line + 2 * margin, f32), np.empty(line, f32)
    middle = padded[margin:]
    for y in range(height):
        row, weight = source[y * line :], taps[0]
        for i in range(line):
            middle[i] = weight * f32(row[i])
        for distance in range(1, radius + 1):
            above, below = abs(y - distance), height - 1 - abs(height - 1 - y - distance)
            up, down, weight = source[above * line :], source[below * line :], taps[distance]
            for i in range(line):
                middle[i] += weight * f32(np.uint16(up[i] + down[i]))

        for distance in range(3, margin + 1, 3):
            for channel in range(3):
                padded[margin - distance + channel] = middle[distance + channel]
                middle[line - 3 + distance + channel] = middle[line - 3 - distance + channel]

        weight = taps[0]
        for i in range(line):
            sums[i] = weight * middle[i]
        for distance in range(1, radius + 1):
            left, right, weight = padded[margin - 3 * distance :], middle[3 * distance :], taps[distance]
            for i in range(line):
                sums[i] += weight * (left[i] + right[i])
        out = target[y * line :]
        for i in range(line):
            out[i] = to_level(sums[i])
