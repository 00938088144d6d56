"""The pass over the pixels that a perceptual hash takes."""

import numpy as np

from cgfast.kernels import bytes_at, cached


@cached
def sum_bins(
    address: int, height: int, width: int, down: int, across: int, strip: np.ndarray, bins: np.ndarray
) -> None:
    """Sum the three channels of `down` x `across` pixels into each bin. `strip` is room for a row of uint16."""
    for row in range(len(bins)):
        for i in range(len(strip)):
            strip[i] = 0
        for y in range(row * down, min((row + 1) * down, height)):
            line = bytes_at(address + 3 * width * y, 3 * width)
            for i in range(len(strip)):
                strip[i] += line[i]
        for column in range(bins.shape[1]):
            part, total = strip[3 * across * column : 3 * across * (column + 1)], 0
            for i in range(len(part)):
                total += part[i]
            bins[row, column] = total
