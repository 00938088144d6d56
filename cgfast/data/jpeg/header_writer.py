"""Writing the header that a FRAME describes, and nothing else: no metadata."""

import numpy as np
from numba import int64

from cgfast.data.jpeg.codec import HUFFMAN, INTERVAL, SCAN, STEPS
from cgfast.data.jpeg.frame import AC, BASELINE, DC, EXTENDED, TABLES, used_tables
from cgfast.kernels import copy, inner

MOST_BYTES = 4096
_START = np.frombuffer(b"\xff\xd8\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0", np.uint8)  # JFIF says that it is YCbCr


@inner
def _put(out: np.ndarray, at: int, number: int, size_bytes: int) -> int:
    for place in range(size_bytes):
        out[at + place] = number >> 8 * (size_bytes - 1 - place)
    return at + size_bytes


@inner
def _open(out: np.ndarray, at: int, marker: int, body_bytes: int) -> int:
    return _put(out, at, 0xFF000000 | marker << 16 | 2 + body_bytes, 4)


@inner
def write_header(frame: np.void, out: np.ndarray) -> int:
    """Returns its length."""
    at, used, components = copy(_START, out), used_tables(frame), frame["components"]
    is_baseline = not used & (0b1100 << DC | 0b1100 << AC)
    for table in range(4):
        if used >> TABLES + table & 1:
            all_bits = 0
            for i in range(64):
                all_bits |= frame["steps"][table, i]
            is_wide = int(all_bits > 255)
            is_baseline &= not is_wide
            at = _put(out, _open(out, at, STEPS, 65 + 64 * is_wide), 16 * is_wide + table, 1)
            for i in range(64):
                at = _put(out, at, int64(frame["steps"][table, i]), 1 + is_wide)

    at = _open(out, at, BASELINE if is_baseline else EXTENDED, 6 + 3 * components)
    at = _put(out, at, 8 << 40 | frame["height"] << 24 | frame["width"] << 8 | components, 6)
    for component in range(components):
        sampling = 0x11 if component else 16 * frame["across"] + frame["down"]
        at = _put(out, at, frame["names"][component] << 16 | sampling << 8 | frame["step_tables"][component], 3)

    for table in range(TABLES):
        if used >> table & 1:
            total = 0
            for i in range(16):
                total += frame["counts"][table, i]
            at = _put(out, _open(out, at, HUFFMAN, 17 + total), table // AC * 16 + table % AC, 1)
            at += copy(frame["counts"][table], out[at:])
            at += copy(frame["symbols"][table][:total], out[at:])

    at = _put(out, _open(out, at, INTERVAL, 2), frame["interval"], 2)
    at = _put(out, _open(out, at, SCAN, 4 + 2 * components), components, 1)
    for component in range(components):
        tables = 16 * (frame["dc_tables"][component] - DC) + frame["ac_tables"][component] - AC
        at = _put(out, at, frame["names"][component] << 8 | tables, 2)
    return _put(out, at, 63 << 8, 3)  # all coefficients, and all their bits
