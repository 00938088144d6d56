"""Tables that are made from a whole image."""

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from cgfast.kernels import cached
from cgfast.manipulations.numba_backend.colour import grey
from cgfast.manipulations.numba_backend.common import Scalar, Work, clamp, kernel
from cgfast.manipulations.numba_backend.lookup import look_up


@kernel
def _equalizing_tables(source: np.ndarray, tables: np.ndarray) -> None:
    # Neighbours often share a value, so four pixels count apart and no increment waits for the one before.
    lanes = np.zeros((12, 264), i32)
    for group in range(len(source) // 12):
        for lane in range(12):
            lanes[lane, source[12 * group + lane]] += 1
    for i in range(len(source) // 12 * 12, len(source)):
        lanes[i % 3, source[i]] += 1
    for channel in range(3):
        counts = lanes[channel]
        brightest = 0
        for level in range(256):
            counts[level] += lanes[channel + 3, level] + lanes[channel + 6, level] + lanes[channel + 9, level]
            if counts[level]:
                brightest = level
        step = (len(source) // 3 - counts[brightest]) // 255
        below = step // 2
        for level in range(256):
            tables[channel, level] = min(below // step, 255) if step else level
            below += counts[level]


@kernel
def _contrast_tables(source: np.ndarray, tables: np.ndarray, factor: Scalar) -> None:
    total = np.int64(0)
    for pixel in range(len(source) // 3):
        total += i32(grey(source[3 * pixel], source[3 * pixel + 1], source[3 * pixel + 2]))
    offset = (f32(1) - factor) * f32(total / (len(source) // 3))
    for channel in range(3):
        for level in range(256):
            tables[channel, level] = i32(clamp(factor * f32(level) + offset, f32(255)))


@cached
def equalize(work: Work) -> None:
    _equalizing_tables(work.source, work.tables)
    look_up(work.source, work.target, work.tables)


@cached
def contrast(work: Work) -> None:
    _contrast_tables(work.source, work.tables, work.weights[0])
    look_up(work.source, work.target, work.tables)
