"""The inverse cosine transform of a block, bit for bit as libjpeg's accurate integer method computes it.

That method rounds only at the end of each of its two passes. Before that it is linear, so each pass is a product
with a matrix of integers, which the processor takes two terms at a time.
"""

from functools import reduce
from operator import or_

import numpy as np

from cgfast.vectors import Array, Lanes, vectorised

# Frequencies that meet in one instruction stand side by side.
_PAIRED = (0, 4, 2, 6, 1, 3, 5, 7)
# What each frequency, in that order, adds to the first four outputs, times 2**13. The other four mirror them.
_WEIGHTS = (
    ((8192, 8192), (10703, 4433), (11363, 9633), (6437, 2260)),
    ((8192, -8192), (4433, -10704), (9633, -2259), (-11362, -6436)),
    ((8192, -8192), (-4433, 10704), (6437, -11362), (2261, 9633)),
    ((8192, 8192), (-10703, -4433), (2260, -6436), (9633, -11363)),
)


def _place(down: int, across: int) -> int:
    pair, side = divmod(_PAIRED.index(down), 2)
    return 16 * pair + 2 * _PAIRED.index(across) + side


PLACES = np.array([[_place(down, across) for across in range(8)] for down in range(8)])
"""Where `inverse` expects the coefficient of each vertical and horizontal frequency. The mean's is first."""

_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[sum(cell) % 2 == 0]))
ZIGZAG_PLACES = np.array([PLACES[cell] for cell in _ZIGZAG])
"""The same, in the order of a file."""


def _one_pass(pairs: list[Lanes], shift: int, level: int = 0) -> list[Lanes]:
    """Eight transforms side by side: from four vectors of paired frequencies to eight of outputs, plus `level`."""
    rounding = (level << shift) + (1 << shift - 1)
    first, last = [], []
    for weights in _WEIGHTS:
        terms = [pair.pair_products(factors) for pair, factors in zip(pairs, weights, strict=True)]
        even, odd = terms[0] + rounding + terms[1], terms[2] + terms[3]
        first.append(even + odd >> shift)
        last.append(even - odd >> shift)
    return first + last[::-1]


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
    halfway = _paired_columns(_one_pass(pairs, shift=11))
    for row, levels in _rows_of_levels(_one_pass(halfway, shift=18, level=128)).items():
        plane.store(corner + stride * row, levels)
    return reduce(or_, (lanes + 2**14 for lanes in halfway)).where_negative()
