"""A sequential JPEG with the same coefficients, another restart interval and no metadata."""

import numpy as np

from cgfast.data.jpeg import header_writer
from cgfast.data.jpeg.codec import Header
from cgfast.data.jpeg.lanes import MOST_BYTES_A_RUN
from cgfast.data.jpeg.recode import BLOCK, MOST_BYTES_A_CHANGE, WALKER, walk, write_file

_MOST_BYTES_A_TILE_END = 4  # padding, its stuffed zero and a marker


def with_interval(data: bytes, header: Header, interval: int) -> bytes | None:
    """`interval` must divide the count of MCUs. None for a file that the kernels do not take."""
    columns, rows = header.mcus
    blocks = np.empty((rows * columns, header.mcu_width * header.mcu_height // 64 + header.components - 1), BLOCK)
    walkers, stream = np.zeros(1, WALKER), np.empty(len(data) + MOST_BYTES_A_RUN, np.uint8)
    if not walk(np.frombuffer(data, np.uint8).ctypes.data, len(data), walkers, interval, stream, blocks):
        return None
    most_bytes = len(stream) + MOST_BYTES_A_CHANGE * blocks.size
    stuffed_bytes = 2 * most_bytes + _MOST_BYTES_A_TILE_END * len(blocks)
    out = np.empty(header_writer.MOST_BYTES + stuffed_bytes, np.uint8)
    return out[: write_file(walkers, interval, stream, blocks, np.empty(most_bytes, np.uint8), out)].tobytes()
