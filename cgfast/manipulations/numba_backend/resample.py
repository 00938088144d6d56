"""Resizing and back on the CPU, bit for bit as Pillow does it: along the rows and then down, rounding each time.

Only the way down the columns vectorises well, so for the other the bytes are transposed.
"""

import numpy as np

from cgfast.kernels import cached, copy, inner
from cgfast.manipulations.numba_backend.common import Work, kernel
from cgfast.manipulations.program import MOST_SCALE, WEIGHT_BITS
from cgfast.vectors import Array, Lanes, vectorised

_STEP = 32


@inner
def _stride(length: int) -> int:
    """An odd number of steps, so that the rows of a column do not compete for a few places in the cache."""
    return (length // _STEP + 1 | 1) * _STEP


@vectorised
def _transpose_block(source: Array, at: Lanes, stride: Lanes, target: Array, to: Lanes, new_stride: Lanes) -> None:
    """32 rows of 16 bytes."""
    rows = [source.load(at + stride * y, 16).joined(source.load(at + stride * (y + 16), 16)) for y in range(16)]
    for _ in range(4):
        rows = [half for y in range(8) for half in rows[y].zipped(rows[y + 8])]
    for x, column in enumerate(rows):
        target.store(to + new_stride * x, column)


@kernel
def _transpose(source: np.ndarray, target: np.ndarray, rows: int, length: int) -> None:
    stride, new_stride = _stride(length), _stride(rows)
    for y in range(0, rows, 32):
        for x in range(0, length, 16):
            _transpose_block(source, y * stride + x, stride, target, x * new_stride + y, new_stride)


@inner
def _filter(distance: float, is_bicubic: bool) -> float:
    x = abs(distance)
    if not is_bicubic:
        return max(1 - x, 0.0)
    return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0


@vectorised
def _weigh(source: Array, at: Lanes, stride: Lanes, weights: Array, taps: Lanes, target: Array, to: Lanes) -> None:
    def add_row(tap: Lanes, total: Lanes) -> Lanes:
        return total + source.load(at + stride * tap, _STEP).widened().widened() * weights.item(tap).spread(_STEP)

    total = taps.fold(add_row, taps.constant(2 ** (WEIGHT_BITS - 1), 32, _STEP))
    target.store(to, (total >> WEIGHT_BITS).clipped(0, 255).narrowed().narrowed())


@kernel
def _resize_down(
    source: np.ndarray, target: np.ndarray, count: int, new_count: int, stride: int, length: int, is_bicubic: bool
) -> None:
    """From `count` lines to `new_count`. Each starts `stride` bytes after the last, and `length` of them matter."""
    scale = count / new_count
    reach, shrink = (1 + is_bicubic) * max(scale, 1.0), 1 / max(scale, 1.0)
    exact, weights = np.empty(2 * int(reach) + 3), np.empty(2 * int(reach) + 3, np.int32)
    for line in range(new_count):
        centre, total = (line + 0.5) * scale, 0.0
        first = max(int(centre - reach + 0.5), 0)
        taps = min(int(centre + reach + 0.5), count) - first
        for tap in range(taps):
            exact[tap] = _filter((tap + first - centre + 0.5) * shrink, is_bicubic)
            total += exact[tap]
        for tap in range(taps):
            weights[tap] = int(exact[tap] / total * 2**WEIGHT_BITS + (0.5 if exact[tap] >= 0 else -0.5))
        for x in range(0, length, _STEP):
            _weigh(source, first * stride + x, stride, weights, taps, target, line * stride + x)


@cached
def run(work: Work) -> None:
    source, target, height, width = work[:4]
    scale, is_bicubic = np.float64(min(work.weights[0], MOST_SCALE)), work.weights[1] >= 1
    sizes = (max(int(scale * height + 0.5), 1), max(int(scale * width + 0.5), 1)), (height, width)
    room = _stride(max(height, sizes[0][0])) * _stride(3 * max(width, sizes[0][1]))
    image, other, length = np.empty(room, np.uint8), np.empty(room, np.uint8), 3 * width
    for y in range(height):
        copy(source[y * length : (y + 1) * length], image[y * _stride(length) :])
    for new_height, new_width in sizes:
        _transpose(image, other, height, 3 * width)
        pixel = 3 * _stride(height)  # its three channels are three rows now, which go as one line
        _resize_down(other, image, width, new_width, pixel, pixel - _stride(height) + height, is_bicubic)
        _transpose(image, other, 3 * new_width, height)
        _resize_down(other, image, height, new_height, _stride(3 * new_width), 3 * new_width, is_bicubic)
        height, width = new_height, new_width
    for y in range(height):
        copy(image[y * _stride(length) :], target[y * length : (y + 1) * length])
