"""The kernels that move a JPEG's restart markers without decoding it.

A block is its mean, coded as the change from the last block's, and then its details. A restart affects only the
changes. So `walk` finds each block's mean and where its details lie, and `write_tiles` copies those bits between
newly coded changes.
"""

import numpy as np
from numba import uint64

from cgfast.data.jpeg.frame import FRAME, read_frame
from cgfast.data.jpeg.huffman import (
    CODES,
    INDEX_BITS,
    RARE,
    bits_of,
    build_tables,
    look_up,
    move_of,
    search,
    value_of,
)
from cgfast.data.jpeg.stream import FIRST_RESTART, bits_at, find_tile, put_bits, stuff, unstuff
from cgfast.kernels import bytes_at, cached, inner, leading_zeros, unlikely

SIZES = 12  # in bits, that a change can have
MOST_BYTES_A_CHANGE = 3

BLOCK = np.dtype([("start", "i8"), ("bits", "i4"), ("change", "i4")])
"""Where its details lie in the stream, and its mean less the one before it in its new tile."""

WALKER = np.dtype(
    [
        ("frame", FRAME),
        ("codes", CODES),
        ("means", "i8", 3),  # of the last block of each component
        ("written_means", "i8", 3),  # the same, but 0 at the start of a new tile
        ("tally", "i8", (2, SIZES)),  # of changes by size: for luma, and for chroma
    ]
)


@inner
def _size(change: int) -> int:
    return 63 - leading_zeros(2 * abs(change) + 1)


@inner
def _end_of_details(walker: np.void, table: int, stream: np.ndarray, position: int) -> int:
    """-1 if a code is bad."""
    place = 0
    while True:
        window = bits_at(stream, position)
        for _ in range(4):
            entry = look_up(walker["codes"], table << INDEX_BITS, window)
            is_rare = entry == RARE
            if unlikely(is_rare):
                entry = search(walker["frame"], walker["codes"], table, bits_at(stream, position))
                if entry == RARE:
                    return -1
            window, position, place = window << uint64(entry & 63), position + bits_of(entry), place + move_of(entry)
            if place >= 63:
                return position
            if is_rare:
                break


@inner
def _walk_block(walker: np.void, component: int, stream: np.ndarray, position: int, block: np.void) -> int:
    """Returns where the block ends, or -1 if it is damaged."""
    frame, means, written_means = walker["frame"], walker["means"], walker["written_means"]
    table, window = frame["dc_tables"][component], bits_at(stream, position)
    entry = look_up(walker["codes"], table << INDEX_BITS, window)
    if unlikely(entry == RARE):
        entry = search(frame, walker["codes"], table, window)
    means[component] += value_of(entry, window)
    change, written_means[component] = means[component] - written_means[component], means[component]
    if entry == RARE or _size(change) >= SIZES:
        return -1
    walker["tally"][min(component, 1), _size(change)] += 1
    start = position + bits_of(entry)
    end = _end_of_details(walker, frame["ac_tables"][component], stream, start)
    block["start"], block["bits"], block["change"] = start, end - start, change
    return end


@cached
def walk(address: int, size: int, walkers: np.ndarray, interval: int, stream: np.ndarray, blocks: np.ndarray) -> bool:
    """Fill a fresh WALKER, `stream` and `blocks` (MCUs x those of each), for tiles of `interval` MCUs.

    Returns False for a file that is damaged or of another kind.
    """
    data, walker = bytes_at(address, size), walkers[0]
    frame, means, written_means = walker["frame"], walker["means"], walker["written_means"]
    if not read_frame(data, frame):
        return False
    if len(blocks) != frame["rows"] * frame["columns"] or blocks.shape[1] != frame["blocks"]:
        return False
    build_tables(frame, walker["codes"])
    at, position, end = frame["scan"], 0, 0
    for mcu in range(len(blocks)):
        if mcu % frame["interval"] == 0:
            tile = mcu // frame["interval"]
            at, position = find_tile(data, at, max(tile - 1, 0), tile), 8 * end
            if at < 0:
                return False
            at, end = unstuff(data, at, stream, end)
            means[0] = means[1] = means[2] = 0
        if mcu % interval == 0:
            written_means[0] = written_means[1] = written_means[2] = 0
        for number in range(frame["blocks"]):
            position = _walk_block(walker, np.int64(frame["component_of"][number]), stream, position, blocks[mcu, number])
            if not 0 <= position <= 8 * end:
                return False
    return True


@cached
def write_tiles(
    stream: np.ndarray, blocks: np.ndarray, interval: int, codes: np.ndarray, tile: np.ndarray, out: np.ndarray
) -> int:
    """Write the scan, with a marker after each tile, and return its length. `tile` is room for one of them.

    For each block of an MCU and each size of change, `codes` has the code and its length.
    """
    written = 0
    for count in range(len(blocks) // interval):
        pending, position = uint64(0), 0
        for mcu in range(count * interval, (count + 1) * interval):
            for number in range(blocks.shape[1]):
                block = blocks[mcu, number]
                change, size = block["change"], _size(block["change"])
                coded = codes[number, size, 0] << size | (change - (change < 0)) & (1 << size) - 1
                bits = codes[number, size, 1] + size
                pending, position = put_bits(tile, pending, position, uint64(coded) << uint64(64 - bits), bits)
                start, left = block["start"], np.int64(block["bits"])
                while left:
                    bits = min(left, 56)
                    pending, position = put_bits(tile, pending, position, bits_at(stream, start), bits)
                    start, left = start + bits, left - bits
        tile[position >> 3] |= 0xFF >> (position & 7)  # padding
        written = stuff(tile[: position + 7 >> 3], out, written)
        out[written], out[written + 1] = 0xFF, FIRST_RESTART + count % 8
        written += 2
    return written
