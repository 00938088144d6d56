"""Symmetric blurs on the CPU, a row at a time: down the columns into one line, then along that line.

The line has 16 bits a level, six of them after the point.
"""

import math

import numpy as np

from cgfast.kernels import cached, inner
from cgfast.manipulations.numba_backend.common import STEP, Scalar, Work, kernel, stepped
from cgfast.manipulations.program import MOST_RADIUS
from cgfast.vectors import Array, Lanes, vectorised

_POINT = 6


@inner
def _mirrored(position: int, length: int) -> int:
    period = max(2 * length - 2, 1)
    return min(position % period, -position % period)


@vectorised
def _down(
    source: Array, rows: Array, middle: Lanes, x: Lanes, weights: Array, taps: Lanes, line: Array, to: Lanes
) -> None:
    def add_pair(distance: Lanes, total: Lanes) -> Lanes:
        above, below = (
            source.load(rows.item(row) + x, STEP).widened() for row in (middle - distance, middle + distance)
        )
        return total + ((above + below) * 2**_POINT).high_products(weights.item(distance).spread(STEP))

    line.store(to, taps.fold(add_pair, weights.item(taps).spread(STEP)))


@vectorised
def _along(line: Array, at: Lanes, weights: Array, taps: Lanes, target: Array, to: Lanes) -> None:
    def add_pair(distance: Lanes, total: Lanes) -> Lanes:
        pair = line.load(at - distance * 3, STEP) + line.load(at + distance * 3, STEP)
        return total + pair.high_products(weights.item(distance).spread(STEP))

    total = taps.fold(add_pair, weights.item(taps).spread(STEP) + 2 ** (_POINT - 1))
    target.store(to, (total >> _POINT).clipped(0, 255).narrowed())


@kernel
def _weights(sigma: Scalar, radius: int) -> np.ndarray:
    """Of the pair at each distance, times 2**16. Last comes what their products lose, on average, by rounding down."""
    weights, total = np.empty(radius + 2, np.int16), -1.0
    for distance in range(radius + 1):
        total += 2 * math.exp(-0.5 * (distance / sigma) ** 2)
    left = 2**15
    for distance in range(1, radius + 1):
        weights[distance] = int(2**16 * math.exp(-0.5 * (distance / sigma) ** 2) / total + 0.5)
        left -= weights[distance]
    weights[0], weights[-1] = min(left, 2**15 - 1), (radius + 1) // 2
    return weights


@kernel
def gaussian(source: np.ndarray, target: np.ndarray, height: int, width: int, sigma: Scalar, radius: int) -> None:
    weights, length, margin = _weights(sigma, radius), 3 * width, 3 * radius
    line = np.empty(margin + length + margin + STEP, np.int16)
    rows, columns = np.empty(height + 2 * radius, np.int64), np.empty((radius, 2), np.uint64)
    for y in range(len(rows)):
        rows[y] = length * _mirrored(y - radius, height)
    for x in range(radius):
        columns[x, 0], columns[x, 1] = (
            margin + 3 * _mirrored(x - radius, width),
            margin + 3 * _mirrored(width + x, width),
        )
    before, after = line[:margin], line[margin + length :]
    for y in range(height):
        for start in range(0, length, STEP):
            x = stepped(start, length, STEP)
            _down(source, rows, y + radius, x, weights, radius + 1, line, margin + x)
        for x in range(radius):
            for channel in range(3):
                before[3 * x + channel] = line[columns[x, 0] + np.uint64(channel)]
                after[3 * x + channel] = line[columns[x, 1] + np.uint64(channel)]
        for start in range(0, length, STEP):
            x = stepped(start, length, STEP)
            _along(line, margin + x, weights, radius + 1, target, y * length + x)


@cached
def run(work: Work) -> None:
    radius = min(max(int(work.weights[1]), 0), MOST_RADIUS)
    gaussian(work.source, work.target, work.height, work.width, work.weights[0], radius)
