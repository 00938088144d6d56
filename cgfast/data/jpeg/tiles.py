"""Rewriting a JPEG, losslessly, with restart markers that cut each row of blocks into tiles."""

import math
import subprocess

import numpy as np

from cgfast.data.jpeg.codec import Header

MIN_PIXELS = 128 * 128  # a smaller image is cropped nearly whole, and markers would be much of its file
WORKING_BYTES_A_PIXEL = 10  # the planes and the pixels of a second decoding, and the comparison
_MARKER_BYTES = 3  # the marker, its padding and the reset of the DC prediction
_MOST_GROWTH = 0.1  # of one file, unless a marker a row is more
_SIZE_WEIGHT = 4  # a per cent of file size counts as this many per cent of decoding time


def restart_interval(header: Header, file_bytes: int) -> int:
    """The number of MCUs a tile: a divisor of the row that weighs larger files against decoding beside the crop."""
    across, down = header.mcus
    crop_width = max(224, 0.6 * header.width)

    growth = _MARKER_BYTES * across * down / file_bytes  # with a marker after every MCU
    least = min(across, math.ceil(growth / _MOST_GROWTH))

    def cost(interval: int) -> float:
        return _SIZE_WEIGHT * growth / interval + interval * header.mcu_width / crop_width

    return min((interval for interval in range(least, across + 1) if across % interval == 0), key=cost)


def add_tiles(data: bytes, header: Header, pixels: np.ndarray, jpegtran: str | None = None) -> bytes | None:
    """The rewritten file, or None unless the loader's decoder gets exactly `pixels` from it.

    A progressive file must be made sequential first, which takes the program `jpegtran`.
    """
    from cgfast.data.jpeg.region import decode_box
    from cgfast.data.jpeg.rewrite import with_interval

    if header.progressive:
        if not jpegtran:
            return None
        data = subprocess.run([jpegtran, "-copy", "none", "-optimize"], input=data, capture_output=True).stdout
    tiled = with_interval(data, header, restart_interval(header, len(data))) if data else None
    size = header.height, header.width
    found = decode_box(tiled, *size, (0, 0, *size)) if tiled else None
    return tiled if found is not None and np.array_equal(found, pixels) else None


def has_tiles(data: bytes) -> bool:
    """Whether a restart interval is among the first segments, where `add_tiles` puts it."""
    return b"\xff\xdd\x00\x04" in data[:1024]
