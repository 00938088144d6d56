"""The bytes of a scan. In a file, a zero is stuffed in after each FF, so that FF and anything else is a marker.

A stream is those bytes without the zeros. Whole vectors are written to it, so it needs SLACK bytes at its end.
"""

import numpy as np
from numba import uint64

from cgfast.kernels import inner, ones, trailing_zeros
from cgfast.vectors import Array, Lanes, vectorised

SLACK = _STEP = 64
FIRST_RESTART = 0xD0  # restart markers count from it to D7, and round again


@vectorised
def _word_at(stream: Array, at: Lanes) -> Lanes:
    return stream.load(at, 8).pick(range(7, -1, -1))


@inner
def bits_at(stream: np.ndarray, position: int) -> np.uint64:
    """At least 57 bits from that bit on, the first of them highest."""
    return _word_at(stream, position >> 3) << uint64(position & 7)


@vectorised
def _put_word(stream: Array, at: Lanes, word: Lanes) -> None:
    stream.store(at, word.seen_as(8).pick(range(7, -1, -1)))


@inner
def put_bits(
    stream: np.ndarray, pending: np.uint64, position: int, word: np.uint64, count: int
) -> tuple[np.uint64, int]:
    """Write the highest 1 to 56 bits of `word`. `pending` has those of the unfinished byte, and is returned anew."""
    used = position & 7
    pending |= (word >> uint64(64 - count) << uint64(64 - count)) >> uint64(used)
    _put_word(stream, position >> 3, pending)
    return pending << uint64(used + count & 56), position + count


@vectorised
def _copy_step(source: Array, at: Lanes, target: Array, to: Lanes) -> Lanes:
    """Returns a bit for each FF among the bytes."""
    items = source.load(at, _STEP)
    target.store(to, items)
    return items.where_equal(0xFF)


@inner
def _copy_plain(source: np.ndarray, at: int, target: np.ndarray, to: int) -> int:
    """Copy up to the next FF or the end, and return how many bytes that is."""
    count = 0
    while at + count + _STEP <= len(source):
        found = _copy_step(source, at + count, target, to + count)
        if found:
            return count + trailing_zeros(found)
        count += _STEP
    while at + count < len(source) and source[at + count] != 0xFF:
        target[to + count] = source[at + count]
        count += 1
    return count


@inner
def unstuff(data: np.ndarray, at: int, stream: np.ndarray, to: int) -> tuple[int, int]:
    """Copy up to the next marker. Returns where it stands, and where the copy ends."""
    while True:
        count = _copy_plain(data, at, stream, to)
        at, to = at + count, to + count
        if at + 1 >= len(data) or data[at + 1]:
            return at, to
        stream[to] = 0xFF
        at, to = at + 2, to + 1


@inner
def stuff(stream: np.ndarray, data: np.ndarray, to: int) -> int:
    """Copy all of `stream`, and return where the copy ends."""
    at = 0
    while True:
        count = _copy_plain(stream, at, data, to)
        at, to = at + count, to + count
        if at == len(stream):
            return to
        data[to], data[to + 1] = 0xFF, 0
        at, to = at + 1, to + 2


@vectorised
def _restarts(data: Array, at: Lanes) -> Lanes:
    """A bit for each of the bytes where a restart marker begins."""
    return data.load(at, _STEP).where_equal(0xFF) & (data.load(at + 1, _STEP) & 0xF8).where_equal(FIRST_RESTART)


@inner
def find_tile(data: np.ndarray, at: int, current: int, wanted: int) -> int:
    """Where tile `wanted` starts, from a place in tile `current`; -1 if its marker is missing or has another number."""
    left = wanted - current
    while left and at + _STEP < len(data):
        found = _restarts(data, at)
        if ones(found) >= left:
            for _ in range(left - 1):
                found &= found - uint64(1)
            at, left = at + trailing_zeros(found), 1
            break
        at, left = at + _STEP, left - ones(found)
    while left and at + 1 < len(data):
        if data[at] == 0xFF and data[at + 1] & 0xF8 == FIRST_RESTART:
            left -= 1
            if not left:
                return at + 2 if data[at + 1] == FIRST_RESTART + (wanted - 1) % 8 else -1
        at += 1
    return -1 if left else at
