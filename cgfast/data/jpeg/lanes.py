"""Huffman decoding of four tiles side by side in one thread.

Each code can be found only once the last is known, which leaves a core idle most of the time. Tiles do not depend
on each other, so the core overlaps four of them, provided that it never guesses a branch wrongly. So nothing here
branches on the data, but for rare codes. A lane's state is one number, and tables say where it leads:

    state = ZONE * block + the place of the last coefficient

Places from 63 on all end the block and put their value at 63, as in libjpeg. A lane decodes a run of at most BLOCKS
blocks, which always ends at the state DONE, and pauses there.
"""

import numpy as np
from numba import int64, uint64

from cgfast.data.jpeg.dct import ZIGZAG_PLACES
from cgfast.data.jpeg.frame import FRAME
from cgfast.data.jpeg.huffman import CODES, INDEX_BITS, MOST_BITS, PAUSE, RARE, build_tables, index_of, search
from cgfast.data.jpeg.stream import bits_at
from cgfast.kernels import inner, trailing_zeros, unlikely, wide_product

LANES = 4
BLOCKS = 12  # whole MCUs of every layout
ZONE = 128
DONE = 16 * ZONE  # a power of two, so that one test serves all lanes
IDLE = 1
ROOM = 64 * (BLOCKS + 1)  # for a lane's coefficients, and what it writes while it pauses
MOST_BYTES_A_RUN = BLOCKS * 64 * MOST_BITS // 8 + 8
_FIRST = DONE - BLOCKS * ZONE

# One record, so that one register finds all of it.
DECODER = np.dtype(
    [
        ("coefficients", "i2", LANES * ROOM),
        ("origins", "u2", DONE + 32),  # of each state: where the next move starts from
        ("places", "u2", DONE + 32),  # where its value goes
        ("tables", "u2", DONE + 32),  # where the table of the next code starts
        ("codes", CODES),
        ("states", "u8", LANES),
        ("positions", "i8", LANES),  # in the stream, in bits
        ("is_damaged", "i8"),
        ("frame", FRAME),
    ]
)


def new_decoder() -> np.ndarray:
    """An array of one DECODER."""
    decoders = np.zeros(1, DECODER)
    decoder, states = decoders[0], np.arange(DONE + 32)
    block, place = np.divmod(states - _FIRST, ZONE)
    is_in_run = (block >= 0) & (block < BLOCKS)
    decoder["origins"] = np.where(place < 63, states, states | ZONE - 1)
    decoder["origins"][[IDLE, DONE]] -= 1
    decoder["places"] = np.where(is_in_run, 64 * block + ZIGZAG_PLACES[place.clip(max=63)], 64 * BLOCKS)
    decoder["tables"] = PAUSE << INDEX_BITS
    decoder["codes"]["scales"][PAUSE << INDEX_BITS :] = decoder["codes"]["moves"][PAUSE << INDEX_BITS :] = 1
    return decoders


@inner
def prepare(decoder: np.void) -> None:
    """For the image whose frame has been read."""
    frame, tables = decoder["frame"], decoder["tables"]
    build_tables(frame, decoder["codes"])
    for block in range(BLOCKS):
        component, zone = frame["component_of"][block % frame["blocks"]], _FIRST + block * ZONE
        dc, ac = frame["dc_tables"][component] << INDEX_BITS, frame["ac_tables"][component] << INDEX_BITS
        for state in range(zone - ZONE + 63, zone):
            tables[state] = dc
        for state in range(zone, zone + 63):
            tables[state] = ac
    for i in range(LANES * ROOM):
        decoder["coefficients"][i] = 0
    for lane in range(LANES):
        decoder["states"][lane], decoder["positions"][lane] = IDLE, 0
    decoder["is_damaged"] = False


@inner
def start_run(decoder: np.void, lane: int, blocks: int) -> None:
    """The blocks will be the last of the lane's BLOCKS, which must be zero."""
    decoder["states"][lane] = DONE - blocks * ZONE - 1


@inner
def _refill(decoder: np.void, stream: np.ndarray, lane: int, window: np.uint64) -> np.uint64:
    """A window's lowest set bit is a mark, which shows how far it has been shifted."""
    decoder["positions"][lane] = position = decoder["positions"][lane] + trailing_zeros(window)
    return bits_at(stream, position) | uint64(1)


@inner
def _keep(decoder: np.void, lane: int, state: np.uint64, move: int, value: int) -> np.uint64:
    state = uint64(decoder["origins"][state] + move)
    decoder["coefficients"][lane * ROOM + decoder["places"][state]] = value
    return state


@inner
def _step(
    decoder: np.void, stream: np.ndarray, lane: int, window: np.uint64, state: np.uint64
) -> tuple[np.uint64, np.uint64]:
    codes, index = decoder["codes"], index_of(decoder["tables"][state], window)
    if unlikely(codes["scales"][index] == RARE):
        window = _refill(decoder, stream, lane, window)
        scale, move, addend = search(decoder["frame"], codes, int64(index) >> INDEX_BITS, window)
        decoder["is_damaged"] |= scale == RARE
        state = _keep(decoder, lane, state, move, wide_product(window, scale)[0] + addend)
        return _refill(decoder, stream, lane, uint64(max(scale, 1))), state
    bits, window = wide_product(window, codes["scales"][index])
    return window, _keep(decoder, lane, state, int64(codes["moves"][index]), bits + codes["addends"][index])


@inner
def advance(decoder: np.void, stream: np.ndarray) -> None:
    """Decode until some lane is DONE. A run reads at most MOST_BYTES_A_RUN, whatever the stream holds."""
    states = decoder["states"]
    a, b, c, d = states[0], states[1], states[2], states[3]
    window_a = window_b = window_c = window_d = uint64(1)
    while True:
        window_a = _refill(decoder, stream, 0, window_a)
        window_b = _refill(decoder, stream, 1, window_b)
        window_c = _refill(decoder, stream, 2, window_c)
        window_d = _refill(decoder, stream, 3, window_d)
        if int64(a | b | c | d) & DONE:
            break
        for _ in range(4):
            window_a, a = _step(decoder, stream, 0, window_a, a)
            window_b, b = _step(decoder, stream, 1, window_b, b)
            window_c, c = _step(decoder, stream, 2, window_c, c)
            window_d, d = _step(decoder, stream, 3, window_d, d)
    states[0], states[1], states[2], states[3] = a, b, c, d


@inner
def advance_alone(decoder: np.void, stream: np.ndarray, lane: int) -> None:
    """The same when the other lanes are idle, as they are throughout a file without tiles."""
    state, window = decoder["states"][lane], uint64(1)
    while True:
        window = _refill(decoder, stream, lane, window)
        if state == DONE:
            break
        for _ in range(4):
            window, state = _step(decoder, stream, lane, window, state)
    decoder["states"][lane] = state
