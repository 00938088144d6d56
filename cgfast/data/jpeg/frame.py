"""The header of a JPEG that the kernels take: one sequential Huffman scan, grey or YCbCr with chroma at most halved.

Files can be damaged and Numba does not check bounds, so every index into `data` is checked here. Tables are copied
out, as a mapped file can change while it is read.
"""

import numpy as np
from numba import int64

from cgfast.data.jpeg.codec import HUFFMAN, INTERVAL, SCAN, STEPS
from cgfast.kernels import inner

DC, AC = 0, 4  # where the four Huffman tables of each kind start
TABLES = 8

FRAME = np.dtype(
    [
        ("height", "i8"),
        ("width", "i8"),
        ("components", "i8"),
        ("across", "i8"),  # blocks of luma in an MCU, the unit that holds one block of each chroma
        ("down", "i8"),
        ("blocks", "i8"),  # in an MCU
        ("columns", "i8"),  # of MCUs
        ("rows", "i8"),
        ("interval", "i8"),  # MCUs from one restart to the next
        ("scan", "i8"),  # where the coded data start
        ("defined", "i8"),  # a bit for each Huffman table, and then for each table of steps
        ("names", "u1", 3),  # this and the next three: of each component
        ("step_tables", "u1", 3),
        ("dc_tables", "u1", 3),
        ("ac_tables", "u1", 3),
        ("component_of", "u1", 6),  # each block of an MCU
        ("steps", "u2", (4, 64)),
        ("counts", "u1", (TABLES, 16)),  # of codes of each length
        ("symbols", "u1", (TABLES, 256)),
    ],
    align=True,
)

BASELINE, EXTENDED, _ADOBE, _COMMENT = 0xC0, 0xC1, 0xEE, 0xFE
_FIRST_APPLICATION, _LAST_APPLICATION = 0xE0, 0xEF
_RED = ord("R")  # as the name of a component


@inner
def _word(data: np.ndarray, at: int) -> int:
    return 256 * data[at] + data[at + 1]


@inner
def _read_size(body: np.ndarray, frame: np.void) -> bool:
    components = (len(body) - 6) // 3
    if frame["components"] or (len(body) != 9 and len(body) != 15) or body[0] != 8 or body[5] != components:
        return False
    frame["height"], frame["width"], frame["components"] = _word(body, 1), _word(body, 3), components
    across, down = divmod(int64(body[7]), 16)
    if not (1 <= across <= 2 and 1 <= down <= 2):
        return False
    if components == 1:
        across = down = 1
    elif body[10] != 0x11 or body[13] != 0x11 or body[6] == _RED:
        return False
    frame["across"], frame["down"], frame["blocks"] = across, down, across * down + components - 1
    frame["columns"], frame["rows"] = -(-frame["width"] // (8 * across)), -(-frame["height"] // (8 * down))
    for block in range(frame["blocks"]):
        frame["component_of"][block] = max(0, block - across * down + 1)
    for component in range(components):
        frame["names"][component] = body[6 + 3 * component]
        frame["step_tables"][component] = body[8 + 3 * component]
    return frame["height"] > 0 and frame["width"] > 0


@inner
def _read_steps(body: np.ndarray, frame: np.void) -> bool:
    at = 0
    while at < len(body):
        is_wide, table = divmod(int64(body[at]), 16)
        end = at + 65 + 64 * is_wide
        if is_wide > 1 or table > 3 or end > len(body):
            return False
        for i in range(64):
            frame["steps"][table, i] = _word(body, at + 1 + 2 * i) if is_wide else body[at + 1 + i]
        frame["defined"] |= 1 << TABLES + table
        at = end
    return True


@inner
def _read_codes(body: np.ndarray, frame: np.void) -> bool:
    at = 0
    while at < len(body):
        kind, number = divmod(int64(body[at]), 16)
        if kind > 1 or number > 3 or at + 17 > len(body):
            return False
        table, total, free = kind * AC + number, 0, 1
        for i in range(16):
            frame["counts"][table, i] = count = body[at + 1 + i]
            total, free = total + count, 2 * free - count
        at += 17
        if free < 1 or total > 256 or at + total > len(body):  # a code of all ones is not allowed
            return False
        for i in range(total):
            frame["symbols"][table, i] = symbol = body[at + i]
            if not kind and symbol > 15:
                return False
        frame["defined"] |= 1 << table
        at += total
    return True


@inner
def used_tables(frame: np.void) -> int:
    """In the same bits as those that are defined."""
    used = 0
    for component in range(frame["components"]):
        used |= 1 << frame["dc_tables"][component] | 1 << frame["ac_tables"][component]
        used |= 1 << TABLES + frame["step_tables"][component]
    return used


@inner
def _read_scan(body: np.ndarray, frame: np.void) -> bool:
    components = frame["components"]
    if not components or len(body) != 4 + 2 * components or body[0] != components:
        return False
    for component in range(components):
        dc, ac = divmod(int64(body[2 + 2 * component]), 16)
        steps = frame["step_tables"][component]
        if body[1 + 2 * component] != frame["names"][component] or dc > 3 or ac > 3 or steps > 3:
            return False
        frame["dc_tables"][component], frame["ac_tables"][component] = DC + dc, AC + ac
    frame["interval"] = frame["interval"] or frame["rows"] * frame["columns"]
    return not used_tables(frame) & ~frame["defined"] and body[-3] == 0 and body[-2] == 63 and body[-1] == 0


@inner
def read_frame(data: np.ndarray, frame: np.void) -> bool:
    """Fill `frame`, or return False for a file that is left to libjpeg."""
    frame["components"] = frame["interval"] = frame["defined"] = 0
    at, may_be_rgb = 2, False
    is_fine = len(data) > 2 and _word(data, 0) == 0xFFD8
    while is_fine and at + 4 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + _word(data, at + 2)
        if marker == 0xFF:  # padding
            at += 1
            continue
        if end < at + 4 or end > len(data):
            break
        body, at = data[at + 4 : end], end
        if marker == SCAN:
            frame["scan"] = end
            return _read_scan(body, frame) and not (may_be_rgb and frame["components"] == 3)
        if marker == BASELINE or marker == EXTENDED:  # noqa: SIM109 (`in` compiles slowly)
            is_fine = _read_size(body, frame)
        elif marker == STEPS:
            is_fine = _read_steps(body, frame)
        elif marker == HUFFMAN:
            is_fine = _read_codes(body, frame)
        elif marker == INTERVAL and len(body) == 2:
            frame["interval"] = _word(body, 0)
        elif marker == _ADOBE and len(body) >= 12:
            may_be_rgb |= body[11] != 1
        else:
            is_fine = _FIRST_APPLICATION <= marker <= _LAST_APPLICATION or marker == _COMMENT
    return False
