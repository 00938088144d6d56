"""Huffman tables in a form where one look-up gives all there is to know about a coefficient.

A coefficient is a code, for its size and the run of zeros before it, and then `size` bits of value. Its entry has:

    scale   2 ** (the bits that both take). Multiplying a window of bits by it splits them off in one instruction.
    move    how many places it goes on in the block
    addend  what turns those bits, read as a number, into the value. It depends on the value's first bit, its sign.
"""

import numpy as np
from numba import int64, uint64

from cgfast.data.jpeg.frame import AC, TABLES, used_tables
from cgfast.kernels import inner, ones
from cgfast.vectors import Array, Lanes, vectorised

INDEX_BITS = 10
MOST_QUICK_BITS = 14  # so that four coefficients fit the bits of one read
MOST_BITS = 16 + 15
END_OF_BLOCK = 64  # a move that leaves the block from anywhere
RARE = 0  # the scale of what the tables do not hold, and `search` finds
PAUSE = TABLES  # a table whose every entry takes no bits
_ENTRIES = TABLES + 1 << INDEX_BITS

CODES = np.dtype(
    [
        ("scales", "u2", _ENTRIES),
        ("moves", "u1", _ENTRIES),
        ("addends", "i2", _ENTRIES),
        ("lengths", "u1", _ENTRIES),  # of the code alone
        ("limits", "i4", (TABLES, 16)),  # the least 16 bits that start with no code of each length or less
        ("offsets", "i4", (TABLES, 16)),  # from a code of each length to the place of its symbol
    ]
)


@inner
def _entry(symbol: int, is_ac: bool, code: int, length: int, is_positive: int) -> tuple[int, int, int]:
    run, size = symbol >> 4, symbol & 15
    move = END_OF_BLOCK if is_ac and not size and run != 15 else run + 1
    return 1 << length + size, move, -(code << size) - (0 if is_positive else (1 << size) - 1)


@inner
def _build(frame: np.void, table: int, codes: np.void) -> None:
    start = table << INDEX_BITS
    for index in range(start, start + (1 << INDEX_BITS)):
        codes["scales"][uint64(index)] = RARE
    code = place = 0
    for length in range(1, 17):
        count = frame["counts"][table, length - 1]
        codes["offsets"][table, length - 1] = place - code
        codes["limits"][table, length - 1] = code + count << 16 - length
        for signed in range(2 * code, 2 * (code + count) if length < INDEX_BITS else 0):
            symbol = frame["symbols"][table, place + (signed >> 1) - code]
            scale, move, addend = _entry(symbol, table >= AC, signed >> 1, length, signed & 1)
            free_bits = INDEX_BITS - length - 1
            for rest in range(1 << free_bits if scale <= 1 << MOST_QUICK_BITS else 0):
                index = uint64(start + (signed << free_bits) + rest)
                codes["scales"][index], codes["moves"][index], codes["addends"][index] = scale, move, addend
                codes["lengths"][index] = length
        code, place = 2 * (code + count), place + count


@inner
def build_tables(frame: np.void, codes: np.void) -> None:
    """Those that the frame's components use."""
    used = used_tables(frame)
    for table in range(TABLES):
        if used >> table & 1:
            _build(frame, table, codes)


@inner
def index_of(start: int, window: np.uint64) -> np.uint64:
    """Of the entry for the coefficient that `window` begins with, in the table at `start`."""
    return uint64(start) + (window >> uint64(64 - INDEX_BITS))


@vectorised
def _long_enough(limits: Array, table: Lanes, first_bits: Lanes) -> Lanes:
    """A bit for each length that the code does not exceed."""
    return (first_bits.spread(16).narrowed() - limits.load(table * 16, 16)).where_negative()


@inner
def search(frame: np.void, codes: np.void, table: int, window: np.uint64) -> tuple[int, int, int]:
    """The entry for a code of any length. Its scale is RARE only if the bits are no code."""
    length = 17 - ones(_long_enough(codes["limits"], table, window >> uint64(48)))
    if length > 16:
        return RARE, END_OF_BLOCK, 0
    signed = int64(window >> uint64(63 - length))
    symbol = frame["symbols"][table, codes["offsets"][table, length - 1] + (signed >> 1)]
    return _entry(symbol, table >= AC, signed >> 1, length, signed & 1)
