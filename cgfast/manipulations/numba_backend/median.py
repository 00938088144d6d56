"""The median on the CPU, by networks of comparisons. Each column is sorted once, for every square that has it."""

from functools import reduce
from typing import Any

import numpy as np

from cgfast.kernels import cached, inner
from cgfast.manipulations.numba_backend.common import STEP, Work
from cgfast.vectors import REGISTER_BYTES, Array, Lanes, vectorised


def _merged(first: list[Lanes], second: list[Lanes]) -> list[Lanes]:
    """Batcher's odd-even merge of two sorted lists. The compiler drops the comparisons that nothing depends on."""
    if not first or not second:
        return first or second
    if len(first) == len(second) == 1:
        return [first[0].least(second[0]), first[0].most(second[0])]
    (lowest, *evens), odds = _merged(first[::2], second[::2]), _merged(first[1::2], second[1::2])
    pairs = [value for even, odd in zip(evens, odds, strict=False) for value in _merged([even], [odd])]
    return [lowest, *pairs, *evens[len(odds) :], *odds[len(evens) :]]


def _all_merged(lists: list[list[Lanes]]) -> list[Lanes]:
    half = len(lists) // 2
    return _merged(_all_merged(lists[:half]), _all_merged(lists[half:])) if half else lists[0]


def _middle(longer: list[Lanes], shorter: list[Lanes]) -> Lanes:
    """Of two sorted lists: the least top of any lower half that they can make up together."""
    rank = (len(longer) + len(shorter)) // 2
    tops = (longer[rank - 1 - place].most(value) for place, value in enumerate(shorter))
    return reduce(Lanes.least, tops, longer[rank])


def _filter_of(size: int) -> Any:
    radius = size // 2

    @vectorised
    def sort_columns(source: Array, rows: Array, y: Lanes, x: Lanes, ranks: Array, stride: Lanes) -> None:
        column = [[source.load(rows.item(y + row) + x, REGISTER_BYTES)] for row in range(size)]
        for rank, levels in enumerate(_all_merged(column)):
            ranks.store(stride * rank + x + 3 * radius, levels)

    @vectorised
    def choose(ranks: Array, stride: Lanes, x: Lanes, target: Array, to: Lanes) -> None:
        columns = [
            [ranks.load(stride * rank + x + 3 * column, REGISTER_BYTES) for rank in range(size)]
            for column in range(size)
        ]
        most = 4 if size > 3 else 2
        target.store(to, _middle(_all_merged(columns[:most]), _all_merged(columns[most:])))

    def run(source: np.ndarray, target: np.ndarray, rows: np.ndarray, length: int, ranks: np.ndarray) -> None:
        stride, last = len(ranks) // size, max(length - REGISTER_BYTES, 0)
        for y in range(len(rows) - 2 * radius):
            for x in range(0, length, REGISTER_BYTES):
                sort_columns(source, rows, y, min(x, last), ranks, stride)
            for start in range(3 * radius, size * stride, stride):
                for i in range(3 * radius):
                    ranks[np.uint64(start - 1 - i)] = ranks[np.uint64(start + 2 - i % 3)]
                    ranks[np.uint64(start + length + i)] = ranks[np.uint64(start + length - 3 + i % 3)]
            for x in range(0, length, REGISTER_BYTES):
                choose(ranks, stride, min(x, last), target, y * length + min(x, last))

    return inner(run)


_of_3, _of_5, _of_7 = map(_filter_of, (3, 5, 7))


@cached
def run(work: Work) -> None:
    source, target, height, width = work[:4]
    size = min(max(int(work.weights[0]) | 1, 3), 7)
    rows, ranks = np.empty(height + size - 1, np.int64), np.empty(size * (3 * (width + size) + STEP), np.uint8)
    for y in range(len(rows)):
        rows[y] = 3 * width * min(max(y - size // 2, 0), height - 1)
    if size == 3:
        _of_3(source, target, rows, 3 * width, ranks)
    elif size == 5:
        _of_5(source, target, rows, 3 * width, ranks)
    else:
        _of_7(source, target, rows, 3 * width, ranks)
