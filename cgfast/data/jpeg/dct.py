"""A block's cosine transform, there and back, bit for bit as libjpeg's accurate integer method computes it.

The processor takes the products of `cosines` two terms at a time, so values that meet in one stand side by side.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from cgfast.data.jpeg.cosines import BITS, EVEN, EXTRA_BITS, FREQUENCIES, ODD
from cgfast.kernels import inner
from cgfast.vectors import Array, Lanes, vectorised

_FOLDED = 0, 1, 2, 3, 7, 6, 5, 4  # the places in a row, so that the second half mirrors the first
_RECIPROCAL_BITS = 20  # enough to divide a coefficient by a step of up to 255 exactly


def _place(down: int, across: int) -> int:
    pair, side = divmod(FREQUENCIES.index(down), 2)
    return 16 * pair + 2 * FREQUENCIES.index(across) + side


PLACES = np.array([[_place(down, across) for across in range(8)] for down in range(8)])
"""Where `inverse` expects the coefficient of each vertical and horizontal frequency. The mean's is first."""

_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[sum(cell) % 2 == 0]))
ZIGZAG_PLACES = np.array([PLACES[cell] for cell in _ZIGZAG])
"""The same, in the order of a file."""


def _products(pairs: list[Lanes], weights: Sequence[int]) -> Lanes:
    """Four terms."""
    return pairs[0].pair_products(weights[:2]) + pairs[1].pair_products(weights[2:])


def _to_places(pairs: list[Lanes], shift: int, level: int = 0) -> list[Lanes]:
    """Eight transforms side by side: from four vectors of paired frequencies to eight of places, plus `level`."""
    rounding = (level << shift) + (1 << shift - 1)
    first, last = [], []
    for even_weights, odd_weights in zip(EVEN, ODD, strict=True):
        even, odd = _products(pairs[:2], even_weights) + rounding, _products(pairs[2:], odd_weights)
        first.append(even + odd >> shift)
        last.append(even - odd >> shift)
    return first + last[::-1]


def _to_frequencies(pairs: list[Lanes], shift: int) -> list[Lanes]:
    """The other way: from four vectors of paired places, folded, to eight of FREQUENCIES."""
    sums, differences = [pairs[0] + pairs[2], pairs[1] + pairs[3]], [pairs[0] - pairs[2], pairs[1] - pairs[3]]
    return [
        _products(folded, weights) + (1 << shift - 1) >> shift
        for folded, matrix in ((sums, EVEN), (differences, ODD))
        for weights in zip(*matrix, strict=True)
    ]


def _paired_columns(rows: list[Lanes]) -> list[Lanes]:
    """From a vector a row to a vector for each pair of columns."""
    two_rows = [rows[row].packed(rows[row + 1]).seen_as(32) for row in range(0, 8, 2)]
    halves = [(0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)]
    upper, lower = ([two_rows[at].pick(half, two_rows[at + 1]) for half in halves] for at in (0, 2))
    sides = [(0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)]
    return [top.pick(side, bottom).seen_as(16) for side in sides for top, bottom in zip(upper, lower, strict=True)]


def _rows_of_levels(columns: list[Lanes]) -> dict[int, Lanes]:
    """From a vector a column to eight bytes for each row."""
    by_row = [16 * half + 4 * column + row for half in range(2) for row in range(4) for column in range(4)]
    left, right = (
        columns[at].packed(columns[at + 1]).packed(columns[at + 2].packed(columns[at + 3])).pick(by_row).seen_as(32)
        for at in (0, 4)
    )
    return {
        row: rows.seen_as(64).pick([lane])
        for rows, numbers in zip(left.zipped(right), [(0, 1, 4, 5), (2, 3, 6, 7)], strict=True)
        for lane, row in enumerate(numbers)
    }


@vectorised
def inverse(coefficients: Array, start: Lanes, steps: Array, plane: Array, corner: Lanes, stride: Lanes) -> Lanes:
    """Write 8 x 8 levels to `plane`, from the 64 int16 at `start` times their quantisation `steps`.

    Returns other than 0 for values so large that libjpeg's own sums may overflow, which no picture has.
    """
    pairs = [coefficients.load(start + at, 16) * steps.load(at, 16) for at in range(0, 64, 16)]
    halfway = _paired_columns(_to_places(pairs, BITS - EXTRA_BITS))
    for row, levels in _rows_of_levels(_to_places(halfway, BITS + EXTRA_BITS + 3, level=128)).items():
        plane.store(corner + stride * row, levels)
    return reduce(or_, (lanes + 2**14 for lanes in halfway)).where_negative()


@inner
def set_divisor(divisors: np.ndarray, place: int, step: int) -> None:
    """`divisors` is 128 int32, for `forward`: half of each step, in eighths, and then each step's reciprocal."""
    at = place // 16 * 16 + place % 2 * 8 + place % 16 // 2
    divisors[at], divisors[64 + at] = 4 * step, 2**_RECIPROCAL_BITS // step + 1


def _quantised(eighths: Lanes, divisors: Array, at: int) -> Lanes:
    """Halves are rounded away from zero."""
    sign = eighths >> 31
    count = ((eighths ^ sign) - sign + divisors.load(at, 8) >> 3) * divisors.load(64 + at, 8) >> _RECIPROCAL_BITS
    return (count ^ sign) - sign


@vectorised
def forward(plane: Array, corner: Lanes, stride: Lanes, divisors: Array, coefficients: Array) -> None:
    """From 8 x 8 levels of `plane` to the quantised coefficients that `inverse` takes."""
    pairs = _paired_columns([plane.load(corner + stride * row, 8).pick(_FOLDED).widened().widened() for row in _FOLDED])
    pairs = [lanes - 128 for lanes in pairs]
    halfway = _paired_columns(_to_frequencies(pairs, BITS - EXTRA_BITS))
    eighths = _to_frequencies(halfway, BITS + EXTRA_BITS)
    counts = [_quantised(lanes, divisors, 8 * row) for row, lanes in enumerate(eighths)]
    for row in range(0, 8, 2):
        coefficients.store(8 * row, counts[row] & 0xFFFF | counts[row + 1] * 0x10000)
