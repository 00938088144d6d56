"""The kernels that move a JPEG's restart markers without decoding it.

A block is its mean, coded as the change from the last block's, and then its details. A restart affects only the
changes. So `walk` finds each block's mean and where its details lie, and `write_file` copies those bits between
newly coded changes.
"""

import numpy as np
from numba import int64, uint64

from cgfast.data.jpeg.change_codes import CHANGE_CODES, SIZES, fit_codes
from cgfast.data.jpeg.codec import END
from cgfast.data.jpeg.frame import DC, FRAME, read_frame
from cgfast.data.jpeg.header_writer import write_header
from cgfast.data.jpeg.huffman import (
    CODES,
    END_OF_BLOCK,
    INDEX_BITS,
    MOST_QUICK_BITS,
    RARE,
    build_tables,
    index_of,
    search,
)
from cgfast.data.jpeg.stream import FIRST_RESTART, bits_at, find_tile, put_bits, stuff, unstuff
from cgfast.kernels import bytes_at, cached, inner, leading_zeros, trailing_zeros, unlikely, wide_product

MOST_BYTES_A_CHANGE = 3

BLOCK = np.dtype([("start", "i8"), ("bits", "i4"), ("change", "i4")])
"""Where its details lie in the stream, and its mean less the one before it in its new tile."""

STRIDES = np.dtype([(name, "u1", 1 << INDEX_BITS) for name in ("bits", "moves", "earlier_moves")])
"""A stride passes over all the coefficients whose codes an index holds. It may be taken unless the moves before its
last fill the block. For a rare code they always do."""

WALKER = np.dtype(
    [
        ("frame", FRAME),
        ("codes", CODES),
        ("strides", STRIDES, 3),  # of each component
        ("means", "i8", 3),  # of the last block of each component
        ("written_means", "i8", 3),  # the same, but 0 at the start of a new tile
        ("change_codes", CHANGE_CODES, 2),  # of luma, and of chroma
    ]
)


@inner
def _size(change: int) -> int:
    return 63 - leading_zeros(2 * abs(change) + 1)


@inner
def _build_strides(codes: np.void, table: int, strides: np.void) -> None:
    for index in range(1 << INDEX_BITS):
        window, bits, moves, last = uint64(index) << uint64(64 - INDEX_BITS), 0, 0, -END_OF_BLOCK
        while last != END_OF_BLOCK:
            entry = index_of(table << INDEX_BITS, window << uint64(bits))
            if codes["scales"][entry] == RARE:
                break
            more_bits = bits + trailing_zeros(uint64(codes["scales"][entry]))
            if bits + codes["lengths"][entry] > INDEX_BITS or more_bits > MOST_QUICK_BITS or moves >= 63:
                break
            bits, last = more_bits, int64(codes["moves"][entry])
            moves += last
        strides["bits"][index], strides["moves"][index], strides["earlier_moves"][index] = bits, moves, moves - last


@inner
def _entry_at(walker: np.void, table: int, window: np.uint64) -> tuple[int, int, int]:
    codes, index = walker["codes"], index_of(table << INDEX_BITS, window)
    if unlikely(codes["scales"][index] == RARE):
        return search(walker["frame"], codes, table, window)
    return int64(codes["scales"][index]), int64(codes["moves"][index]), int64(codes["addends"][index])


@inner
def _end_of_details(walker: np.void, component: int, stream: np.ndarray, position: int) -> int:
    """-1 if a code is bad."""
    strides, place = walker["strides"][component], 0
    while place < 63:
        window = bits_at(stream, position)
        for _ in range(4):
            index = index_of(0, window)
            if unlikely(place + strides["earlier_moves"][index] >= 63):
                scale, move, _ = _entry_at(
                    walker, int64(walker["frame"]["ac_tables"][component]), bits_at(stream, position)
                )
                if scale == RARE:
                    return -1
                position, place = position + trailing_zeros(uint64(scale)), place + move
                break
            window, position, place = (
                window << strides["bits"][index],
                position + strides["bits"][index],
                place + strides["moves"][index],
            )
            if place >= 63:
                break
    return position


@inner
def _walk_block(walker: np.void, component: int, stream: np.ndarray, position: int, block: np.void) -> int:
    """Returns where the block ends, or -1 if it is damaged."""
    frame, means, written_means = walker["frame"], walker["means"], walker["written_means"]
    window = bits_at(stream, position)
    scale, _, addend = _entry_at(walker, int64(frame["dc_tables"][component]), window)
    means[component] += wide_product(window, scale)[0] + addend
    change, written_means[component] = means[component] - written_means[component], means[component]
    if scale == RARE or _size(change) >= SIZES:
        return -1
    walker["change_codes"][min(component, 1)]["tally"][_size(change)] += 1
    start = position + trailing_zeros(uint64(scale))
    end = _end_of_details(walker, component, stream, start)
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
    for component in range(frame["components"]):
        _build_strides(walker["codes"], int64(frame["ac_tables"][component]), walker["strides"][component])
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
            position = _walk_block(walker, int64(frame["component_of"][number]), stream, position, blocks[mcu, number])
            if not 0 <= position <= 8 * end:
                return False
    return True


@inner
def _write_tile(walker: np.void, stream: np.ndarray, blocks: np.ndarray, tile: np.ndarray) -> int:
    """Returns its length in bytes, before stuffing."""
    pending, position = uint64(0), 0
    for mcu in range(len(blocks)):
        for number in range(blocks.shape[1]):
            block, table = blocks[mcu, number], walker["change_codes"][min(walker["frame"]["component_of"][number], 1)]
            change, size = block["change"], _size(block["change"])
            coded = table["codes"][size] << size | (change - (change < 0)) & (1 << size) - 1
            bits = table["lengths"][size] + size
            pending, position = put_bits(tile, pending, position, uint64(coded) << uint64(64 - bits), bits)
            start, left = block["start"], int64(block["bits"])
            while left:
                bits = min(left, 56)
                pending, position = put_bits(tile, pending, position, bits_at(stream, start), bits)
                start, left = start + bits, left - bits
    tile[position >> 3] |= 0xFF >> (position & 7)  # padding
    return position + 7 >> 3


@cached
def write_file(
    walkers: np.ndarray, interval: int, stream: np.ndarray, blocks: np.ndarray, tile: np.ndarray, out: np.ndarray
) -> int:
    """From what `walk` has left. Returns the file's length. `tile` is room for one of them."""
    walker = walkers[0]
    frame = walker["frame"]
    frame["interval"] = interval
    for component in range(frame["components"]):
        frame["dc_tables"][component] = DC + min(component, 1)
        if component < 2:
            fit_codes(walker["change_codes"][component], frame, component)
    written = write_header(frame, out)
    for count in range(len(blocks) // interval):
        length = _write_tile(walker, stream, blocks[count * interval : (count + 1) * interval], tile)
        written = stuff(tile[:length], out, written)
        out[written], out[written + 1] = 0xFF, FIRST_RESTART + count % 8
        written += 2
    out[written - 1] = END
    return written
