"""Huffman codes for the changes of the blocks' means, which new restart markers alter."""

import numpy as np

from cgfast.data.jpeg.frame import DC
from cgfast.kernels import inner

SIZES = 12  # in bits, that a change can have

CHANGE_CODES = np.dtype(
    [
        ("tally", "i8", SIZES + 1),  # of changes by size. The last never occurs, and keeps the code of all ones free.
        ("trees", "i8", SIZES + 1),  # the size whose tally counts that of each
        ("lengths", "i8", SIZES + 1),
        ("codes", "i8", SIZES + 1),
    ]
)


@inner
def _lightest_tree(table: np.void, but: int) -> int:
    lightest = -1
    for size in range(SIZES + 1):
        is_tree = table["trees"][size] == size and size != but
        if is_tree and (lightest < 0 or table["tally"][size] < table["tally"][lightest]):
            lightest = size
    return lightest


@inner
def fit_codes(table: np.void, frame: np.void, number: int) -> None:
    """From the table's tally, which is used up. They become the frame's DC table of that number."""
    trees, lengths = table["trees"], table["lengths"]
    for size in range(SIZES + 1):
        trees[size] = size if table["tally"][size] or size == SIZES else -1
    while True:
        first = _lightest_tree(table, -1)
        second = _lightest_tree(table, first)
        if second < 0:
            break
        table["tally"][first] += table["tally"][second]
        for size in range(SIZES + 1):
            if trees[size] == first or trees[size] == second:
                trees[size], lengths[size] = first, lengths[size] + 1

    code = place = 0
    for length in range(1, 17):
        frame["counts"][DC + number, length - 1] = 0
        for size in range(SIZES):
            if lengths[size] == length:
                frame["counts"][DC + number, length - 1] += 1
                table["codes"][size], frame["symbols"][DC + number, place] = code, size
                code, place = code + 1, place + 1
        code *= 2
