"""Huffman tables in a form where one look-up gives all there is to know about a coefficient.

A coefficient is a code, for its size and the run of zeros before it, and then `size` bits of value. Its entry is an
int32: how many bits both take (byte 0), how many places it moves on in the block (byte 1), and what to add to those
bits, read as a number, to get the value (bytes 2 and 3). That depends on the first bit of the value, its sign.
"""

import numpy as np
from numba import int16, int64, uint64

from cgfast.data.jpeg.frame import AC, TABLES
from cgfast.kernels import inner

INDEX_BITS = 10
MOST_QUICK_BITS = 14  # so that four coefficients fit the bits of one read
MOST_BITS = 16 + 15
END_OF_BLOCK = 64  # a move that leaves the block from anywhere
RARE = 0  # the entry for what `look_up` does not know, and `search` does
PAUSE = TABLES  # a table whose every entry takes no bits

CODES = np.dtype(
    [
        ("entries", "i4", (TABLES + 1) << INDEX_BITS),
        ("limits", "i4", (TABLES, 16)),  # the least 16 bits that start with no code of each length or less
        ("offsets", "i4", (TABLES, 16)),  # from a code of each length to the place of its symbol
    ]
)


@inner
def _entry(symbol: int, is_ac: bool, code: int, length: int, is_positive: int) -> int:
    run, size = symbol >> 4, symbol & 15
    move = END_OF_BLOCK if is_ac and not size and run != 15 else run + 1
    addend = -(code << size) - (0 if is_positive else (1 << size) - 1)
    return np.int32(addend << 16 | move << 8 | length + size)


@inner
def bits_of(entry: int) -> int:
    return entry & 255


@inner
def move_of(entry: int) -> int:
    return entry >> 8 & 255


@inner
def value_of(entry: int, window: np.uint64) -> int:
    return int16(int64(window >> uint64(-entry & 63)) + (entry >> 16))


@inner
def _build(frame: np.void, table: int, codes: np.void) -> None:
    entries = codes["entries"][table << INDEX_BITS : table + 1 << INDEX_BITS]
    for index in range(len(entries)):
        entries[index] = RARE
    code = place = 0
    for length in range(1, 17):
        count = frame["counts"][table, length - 1]
        codes["offsets"][table, length - 1] = place - code
        codes["limits"][table, length - 1] = code + count << 16 - length
        for signed in range(2 * code, 2 * (code + count) if length < INDEX_BITS else 0):
            symbol = frame["symbols"][table, place + (signed >> 1) - code]
            entry = _entry(symbol, table >= AC, signed >> 1, length, signed & 1)
            if bits_of(entry) <= MOST_QUICK_BITS:
                free_bits = INDEX_BITS - length - 1
                for index in range(signed << free_bits, signed + 1 << free_bits):
                    entries[uint64(index)] = entry
        code, place = 2 * (code + count), place + count


@inner
def build_tables(frame: np.void, codes: np.void) -> None:
    """Those that the frame's components use."""
    used = 0
    for component in range(frame["components"]):
        used |= 1 << frame["dc_tables"][component] | 1 << frame["ac_tables"][component]
    for table in range(TABLES):
        if used >> table & 1:
            _build(frame, table, codes)


@inner
def look_up(codes: np.void, start: int, window: np.uint64) -> int:
    """The entry for the coefficient that `window` begins with, in the table at `start`, or RARE."""
    return codes["entries"][uint64(start) + (window >> uint64(64 - INDEX_BITS))]


@inner
def search(frame: np.void, codes: np.void, table: int, window: np.uint64) -> int:
    """The same for a code of any length. It is RARE only if the bits are no code."""
    first_bits, length = np.int32(window >> uint64(48)), 1
    for shorter in range(16):
        length += first_bits >= codes["limits"][table, shorter]
    if length > 16:
        return RARE
    signed = int64(window >> uint64(63 - length))
    symbol = frame["symbols"][table, codes["offsets"][table, length - 1] + (signed >> 1)]
    return _entry(symbol, table >= AC, signed >> 1, length, signed & 1)
