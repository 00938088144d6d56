"""Decoding part of a JPEG: the tiles under a box are spliced into a small JPEG of their own.

Restart markers reset the entropy coder, so a tile decodes the same wherever it stands. Files can be damaged and
Numba does not check bounds: every index into `data` is checked here.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from cgfast.data.jpeg.codec import decode_jpeg
from cgfast.kernels import cached, copy

_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def _restart_bits(_: Any, data: Any, start: Any) -> Any:
    """Bit i is set when a restart marker (FF D0 to FF D7) begins at start + i. Reads 65 bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])
        first, second = (
            builder.load(builder.bitcast(builder.gep(base, [cgutils.intp_t(i)]), _BYTES.as_pointer()), align=1)
            for i in (0, 1)
        )
        is_marker = builder.icmp_unsigned("==", first, _BYTES([0xFF] * 64))
        is_restart = builder.icmp_unsigned("==", builder.and_(second, _BYTES([0xF8] * 64)), _BYTES([0xD0] * 64))
        return builder.bitcast(builder.and_(is_marker, is_restart), ir.IntType(64))

    return types.uint64(data, types.intp), generate


@njit(nogil=True)
def _word(data: np.ndarray, at: int) -> int:
    return 256 * data[at] + data[at + 1]


@njit(nogil=True)
def _copy_header(data: np.ndarray, out: np.ndarray) -> tuple[int, int, int, int]:
    """Copy it without metadata. Returns where the scan starts in `data` and `out`, the frame's place in `out`
    and the restart interval, which is 0 unless the file is one sequential scan with restart markers."""
    at = written = copy(data[:2], out)
    frame = interval = 0
    while at + 4 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + _word(data, at + 2)
        if end < at + 6 or end > len(data):
            break
        if marker in (0xC0, 0xC1) and end >= at + 13 and end == at + 10 + 3 * np.int64(data[at + 9]):
            frame = written
        elif marker == 0xDD:
            interval = _word(data, at + 4)
        if not (0xE1 <= marker <= 0xED or marker == 0xFE):
            written += copy(data[at:end], out[written:])
        if marker == 0xDA:
            return end, written, frame, interval if frame and data[at + 4] == out[frame + 9] else 0
        at = end
    return 0, 0, 0, 0


@njit(nogil=True)
def _find_tiles(data: np.ndarray, scan: int, starts: np.ndarray) -> bool:
    """Fill `starts` with where each tile begins, counting the end-of-image marker as the last tile's end.
    Markers count from 0 to 7 and round again, so a lost or stray one shows, before it puts tiles in the wrong place."""
    starts[0], found, at = scan, 1, scan
    while found < len(starts) and at + 65 <= len(data):
        bits = _restart_bits(data, at)
        while bits and found < len(starts):
            starts[found] = at + np.int64(trailing_zeros(bits)) + 2
            if data[starts[found] - 1] != 0xD0 + (found - 1) % 8:
                return False
            found += 1
            bits &= bits - np.uint64(1)
        at += 64
    for i in range(starts[found - 1], len(data) - 1):
        if found == len(starts):
            break
        if data[i] == 0xFF and 0xD0 <= data[i + 1] <= 0xD9:
            starts[found] = i + 2
            if data[i + 1] != 0xD0 + (found - 1) % 8:
                return data[i + 1] == 0xD9 and found + 1 == len(starts)
            found += 1
    return found == len(starts)


@cached
def splice(
    data: np.ndarray, out: np.ndarray, height: int, width: int, top: int, left: int, bottom: int, right: int
) -> tuple[int, int, int, int, int]:
    """Write to `out` (as long as `data`) a JPEG that covers the box. Returns its length, or 0 if the file has no
    usable tiles, and the top, left, height and width of what it covers."""
    scan, written, frame, interval = _copy_header(data, out)
    if not interval or _word(out, frame + 5) != height or _word(out, frame + 7) != width:
        return 0, 0, 0, 0, 0
    mcu_height = mcu_width = 8
    for component in range(out[frame + 9] if out[frame + 9] > 1 else 0):
        sampling = _word(out, frame + 10 + 3 * component) & 255
        mcu_height, mcu_width = max(mcu_height, 8 * (sampling & 15)), max(mcu_width, 8 * (sampling >> 4))
    across, tile_width = -(-width // mcu_width) // interval, interval * mcu_width
    if -(-width // mcu_width) % interval:
        return 0, 0, 0, 0, 0

    # Subsampled chroma is interpolated from the next sample over, and only in images over 4 pixels wide.
    if mcu_height > 8:
        top, bottom = max(top - 1, 0), min(bottom + 1, height)
    if mcu_width > 8:
        left, right = max(min(left - 1, width - 5), 0), min(right + 1, width)
    first_row, rows_end = top // mcu_height, -(-bottom // mcu_height)
    first_column, columns_end = left // tile_width, -(-right // tile_width)

    tiles = (rows_end - 1) * across + columns_end
    if 2 * tiles > len(data):
        return 0, 0, 0, 0, 0
    starts = np.empty(tiles + 1, np.int64)
    if not _find_tiles(data, scan, starts):
        return 0, 0, 0, 0, 0
    number = 0
    for row in range(first_row, rows_end):
        first, end = row * across + first_column, row * across + columns_end
        written += copy(data[starts[first] : starts[end]], out[written:])
        for tile in range(first + 1, end + 1):
            out[written - (starts[end] - starts[tile]) - 1] = 0xD0 + number % 8
            number += 1
    out[written - 1] = 0xD9

    top, left = first_row * mcu_height, first_column * tile_width
    height, width = min(rows_end * mcu_height, height) - top, min(columns_end * tile_width, width) - left
    out[frame + 5], out[frame + 6], out[frame + 7], out[frame + 8] = height >> 8, height & 255, width >> 8, width & 255
    return written, top, left, height, width


class RegionDecoder:
    """Decodes boxes of JPEGs into buffers of its own, so each thread needs one."""

    def __init__(self) -> None:
        self._spliced = self._pixels = np.empty(0, np.uint8)

    def decode(self, data: np.ndarray, height: int, width: int, box: list[int]) -> tuple[np.ndarray, int, int]:
        """Pixels that cover `box` (top, left, bottom, right), valid until the next call, and their top and left."""
        if len(self._spliced) < len(data):
            self._spliced = np.empty(2 * len(data), np.uint8)
        if len(self._pixels) < 3 * height * width:
            self._pixels = np.empty(3 * height * width, np.uint8)
        length, top, left, *size = splice(data, self._spliced, height, width, *box)
        if not length:
            return decode_jpeg(data, height, width, self._pixels), 0, 0
        return decode_jpeg(self._spliced[:length], size[0], size[1], self._pixels), top, left
