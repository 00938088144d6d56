"""The symmetric 3 x 3 filter on the CPU, in integers, over three lines of 16 bits that take turns."""

import math

import numpy as np

from cgfast.kernels import cached, copy
from cgfast.manipulations.numba_backend.common import STEP, Scalar, Work, kernel, stepped
from cgfast.vectors import REGISTER_BYTES, Array, Lanes, vectorised

_WORDS = REGISTER_BYTES // 2


def _weighed(terms: list[Lanes], numbers: Array, first: int) -> Lanes:
    """The rounded sum of two or four terms. From `first` on, `numbers` has a shift and their paired weights."""
    shift = numbers.item(first).spread(_WORDS // 2)
    lower = upper = numbers.item(first + 1).spread(_WORDS // 2)
    for pair in range(len(terms) // 2):
        weights = numbers.item(first + 2 + pair).spread(_WORDS // 2).seen_as(16)
        halves = terms[2 * pair].zipped(terms[2 * pair + 1])
        lower, upper = lower + halves[0].pair_products(weights), upper + halves[1].pair_products(weights)
    return (lower >> shift).packed(upper >> shift)


def _smooth(lines: Array, above: Lanes, own: Lanes, below: Lanes, numbers: Array) -> Lanes:
    left, middle, right = (lines.load(above + x, _WORDS) + lines.load(below + x, _WORDS) for x in (-3, 0, 3))
    edges, centre = middle + lines.load(own - 3, _WORDS) + lines.load(own + 3, _WORDS), lines.load(own, _WORDS)
    return _weighed([edges, left + right, centre, centre & 0], numbers, 0)


def _store(target: Array, to: Lanes, parts: list[Lanes]) -> None:
    for start in range(0, len(parts), 2):
        target.store(to + start * _WORDS, parts[start].joined(parts[start + 1]).clipped(0, 255).narrowed())


@vectorised
def _replace(lines: Array, above: Lanes, own: Lanes, below: Lanes, numbers: Array, target: Array, to: Lanes) -> None:
    _store(target, to, [_smooth(lines, above + x, own + x, below + x, numbers) for x in range(0, STEP, _WORDS)])


@vectorised
def _blend(lines: Array, above: Lanes, own: Lanes, below: Lanes, numbers: Array, target: Array, to: Lanes) -> None:
    parts = []
    for x in range(0, STEP, _WORDS):
        smooth, centre = _smooth(lines, above + x, own + x, below + x, numbers), lines.load(own + x, _WORDS)
        parts.append(_weighed([smooth - centre, centre], numbers, 4))
    _store(target, to, parts)


@kernel
def _set_weights(numbers: np.ndarray, first: Scalar, second: Scalar, third: Scalar) -> None:
    """With as many bits after the point as the largest leaves of 16."""
    shift = min(max(int(math.log2(32767 / max(abs(first), abs(second), abs(third), 0.5))), 0), 15)
    numbers[0], numbers[1] = shift, (1 << shift) >> 1
    numbers[2] = round(first * (1 << shift)) & 0xFFFF | round(second * (1 << shift)) << 16
    numbers[3] = round(third * (1 << shift)) & 0xFFFF


@cached
def run(work: Work) -> None:
    source, target, height, width = work[:4]
    centre, edge, corner, amount = work.weights[0], work.weights[1], work.weights[2], work.weights[3]
    length, numbers = 3 * width, np.empty(8, np.int32)
    _set_weights(numbers, edge, corner, centre)
    _set_weights(numbers[4:], amount, np.float32(1), np.float32(0))

    stride, inward = (length // STEP + 2) * STEP, min(3, length - 3)
    lines = np.zeros(3 * stride + STEP, np.int16)
    for y in range(-1, height):
        if y + 1 < height:
            line = lines[(y + 1) % 3 * stride + STEP - 3 :]
            copy(source[(y + 1) * length : (y + 2) * length], line[3:])
            for channel in range(3):
                line[channel] = line[3 + inward + channel]
                line[3 + length + channel] = line[length - inward + channel]
        up, down = abs(y - 1) % height, abs(height - 1 - abs(height - 2 - y)) % height
        above, own, below = up % 3 * stride + STEP, y % 3 * stride + STEP, down % 3 * stride + STEP
        for start in range(0, length if y >= 0 else 0, STEP):
            x = stepped(start, length, STEP)
            if amount == 1:
                _replace(lines, above + x, own + x, below + x, numbers, target, y * length + x)
            else:
                _blend(lines, above + x, own + x, below + x, numbers, target, y * length + x)

    if work.weights[4]:
        copy(source[:length], target)
        copy(source[(height - 1) * length :], target[(height - 1) * length :])
        for start in range(length, height * length, length):
            for i in range(start - 3, start + 3):
                target[np.uint64(i)] = source[np.uint64(i)]
