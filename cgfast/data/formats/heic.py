"""HEIC, through libheif.

The library crops, turns and mirrors as the container says. An EXIF orientation only repeats that, so it is not applied.
"""

import io

import numpy as np
from PIL import Image

from cgfast.data.formats.heif_items import check_complete
from cgfast.data.formats.limits import Reserve, admit
from cgfast.data.formats.pillow import flatten


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    import pillow_heif

    file = pillow_heif.open_heif(io.BytesIO(data))
    primary = file[file.primary_index]
    admit(*primary.size, reserve, bytes_per_pixel=22 if primary.has_alpha else 14)
    check_complete(data, b"hvc1", "HEIC")
    primary.load()
    return flatten(Image.frombytes(primary.mode, primary.size, primary.data, "raw", primary.mode, primary.stride))
