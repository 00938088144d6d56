"""HEIC, through libheif.

The library crops, turns and mirrors as the container says. An EXIF orientation only repeats that, so it is not applied.
"""

import io

import numpy as np
from PIL import Image

from cgfast.data.formats.heif_items import item_spans
from cgfast.data.formats.limits import Reserve, admit
from cgfast.data.formats.pillow import flatten
from cgfast.errors import BadImageError


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    import pillow_heif

    file = pillow_heif.open_heif(io.BytesIO(data))
    primary = file[file.primary_index]
    admit(*primary.size, reserve, bytes_per_pixel=22 if primary.has_alpha else 14)
    _check_complete(data)
    primary.load()
    return flatten(Image.frombytes(primary.mode, primary.size, primary.data, "raw", primary.mode, primary.stride))


def _check_complete(data: bytes) -> None:
    """A phone's picture is a grid of tiles, and libheif leaves a missing one blank without a word."""
    for offset, length in item_spans(data, b"hvc1"):
        # Coded data start with a length, which is zero only where a broken download left zeros.
        if offset + length > len(data) or not any(data[offset : offset + 4]):
            raise BadImageError("damaged HEIC (some of its pixel data are missing)")
