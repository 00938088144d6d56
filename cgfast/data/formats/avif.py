"""AVIF, through Pillow. It reports rotation and mirroring as an EXIF orientation, but says nothing of the crop."""

import io
import math
import struct
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from cgfast.data.formats import pillow
from cgfast.data.formats.boxes import boxes, find_box
from cgfast.data.formats.limits import Reserve

_VERSION_AND_FLAGS = 4


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    image = pillow.open_image(data, reserve, "AVIF")
    for kind, content in _primary_properties(data):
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


def _primary_properties(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """The property boxes of the main picture, and not those of its tiles, alpha or thumbnail."""
    meta = find_box(memoryview(data), b"meta")[_VERSION_AND_FLAGS:]
    primary = int.from_bytes(find_box(meta, b"pitm")[_VERSION_AND_FLAGS:])
    properties = list(boxes(find_box(meta, b"iprp", b"ipco")))
    for kind, content in boxes(find_box(meta, b"iprp")):
        if kind == b"ipma":
            yield from (properties[number - 1] for item, number in _associations(content) if item == primary and number)


def _associations(ipma: memoryview) -> Iterator[tuple[int, int]]:
    """Pairs of an item and the number of a property that it has, counted from 1."""
    stream = io.BytesIO(ipma)
    version, flags, items = struct.unpack(">B2xBI", stream.read(8))
    item_bytes, number_bytes = 4 if version else 2, 2 if flags & 1 else 1
    essential_bit = 1 << (8 * number_bytes - 1)
    for _ in range(min(items, len(ipma))):
        item = int.from_bytes(stream.read(item_bytes))
        for _ in range(int.from_bytes(stream.read(1))):
            yield item, int.from_bytes(stream.read(number_bytes)) & ~essential_bit
