"""Rewriting a JPEG, losslessly, with restart markers that cut each row of blocks into tiles."""

import subprocess

import numpy as np

from cgfast.data.jpeg.codec import Header, decode_jpeg
from cgfast.errors import BadImageError

MISSING = (
    "jpegtran not found, so JPEGs are stored as they are; install it (apt install libjpeg-turbo-progs, "
    "or conda install libjpeg-turbo) and convert again to load crops up to twice as fast"
)
MIN_PIXELS = 128 * 128  # a smaller image decodes whole about as fast, and starting jpegtran is most of its conversion
_MARKER_BYTES = 3  # the marker, its padding and the reset of the DC prediction
_SIZE_WEIGHT = 4  # a per cent of file size counts as this many per cent of decoding time


def restart_interval(header: Header, file_bytes: int) -> int:
    """The number of MCUs a tile: a divisor of the row that weighs larger files against decoding beside the crop."""
    across, down = -(-header.width // header.mcu_width), -(-header.height // header.mcu_height)
    crop_width = max(224, 0.6 * header.width)

    def cost(interval: int) -> float:
        growth = _MARKER_BYTES * across * down / interval / file_bytes
        return _SIZE_WEIGHT * growth + interval * header.mcu_width / crop_width

    return min((interval for interval in range(1, across + 1) if across % interval == 0), key=cost)


def add_tiles(jpegtran: str, data: bytes, header: Header, pixels: np.ndarray) -> bytes | None:
    """The rewritten file, or None unless it decodes to exactly `pixels`."""
    command = [jpegtran, "-copy", "none", "-optimize", "-restart", f"{restart_interval(header, len(data))}B"]
    tiled = subprocess.run(command, input=data, capture_output=True, check=False).stdout
    try:
        return tiled if tiled and np.array_equal(decode_jpeg(tiled, header.height, header.width), pixels) else None
    except BadImageError:
        return None


def has_tiles(data: bytes) -> bool:
    """Whether a restart interval is among the first segments, where `add_tiles` puts it."""
    return b"\xff\xdd\x00\x04" in data[:1024]
