"""AVIF, through Pillow. It reports rotation and mirroring as an EXIF orientation, but says nothing of the crop."""

import math
import struct
from fractions import Fraction

import numpy as np

from cgfast.data.formats import pillow
from cgfast.data.formats.heif_items import check_complete, primary_properties, without_exif
from cgfast.data.formats.limits import Reserve


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    # Faulty EXIF data make libavif refuse a file, and the turn does not come from them.
    image = pillow.open_image(without_exif(data), reserve, "AVIF")
    check_complete(data, b"av01", "AVIF")
    for kind, content in primary_properties(data):
        if kind == b"clap" and (window := _clean_aperture(content, *image.size)):
            return pillow.flatten(image.crop(window))  # the format crops first and turns second
    return pillow.flatten(image)


def _clean_aperture(clap: memoryview, width: int, height: int) -> tuple[int, int, int, int] | None:
    """(left, top, right, bottom). None for a window that is not within the picture, which viewers ignore."""
    terms = struct.unpack_from(">IIIIiIiI", clap)
    if 0 in terms[1::2]:
        return None
    across, down, right_of_centre, below_centre = map(Fraction, terms[::2], terms[1::2])
    left = math.floor((width - across) / 2 + right_of_centre)
    top = math.floor((height - down) / 2 + below_centre)
    right, bottom = left + round(across), top + round(down)
    return (left, top, right, bottom) if 0 <= left < right <= width and 0 <= top < bottom <= height else None
