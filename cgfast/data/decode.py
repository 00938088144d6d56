"""The one decoder: any image file, judged by its content, to upright 8-bit RGB. Each format's part is in formats/."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from cgfast.data.formats import avif, bmp, heic, jpeg, jpeg2000, pillow, png, tga, tiff
from cgfast.data.formats.limits import MAX_PIXELS, MAX_SIDE, Reserve, check_size
from cgfast.data.formats.quiet import Quiet
from cgfast.data.formats.recognise import identify
from cgfast.data.jpeg.codec import Header
from cgfast.errors import BadImageError

__all__ = ["FORMATS", "MAX_PIXELS", "MAX_SIDE", "Decoded", "check_size", "decode", "to_rgb"]

# A format's position here is stored in datasets: only append.
FORMATS = ("unknown", "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000", "TGA", "HEIC")

_READERS: dict[str, Callable[[bytes, Reserve], np.ndarray]] = {
    "PNG": png.read,
    "TIFF": tiff.read,
    "BMP": bmp.read,
    "AVIF": avif.read,
    "JPEG2000": jpeg2000.read,
    "TGA": tga.read,
    "HEIC": heic.read,
} | {name: partial(pillow.read, file_format=name) for name in ("WEBP", "GIF", "PPM")}


@dataclass(slots=True)
class Decoded:
    pixels: np.ndarray
    format: str
    file_bytes: int
    quality: int = 0
    """The nearest standard JPEG quality; 0 for other formats."""
    plain_jpeg: Header | None = None
    """Set when the file's own bytes decode to `pixels` in every reader, so that it can be stored as it is."""


def decode(data: bytes, reserve: Reserve = lambda size_bytes: None, *, name: str = "") -> Decoded:
    """`reserve` is told how much memory the decoding will take, before it takes any.

    The file's `name` only helps to say what a refused file is, and to tell a camera raw file from a TIFF.
    """
    file_format = _readable_format(data, name)
    try:
        with Quiet():
            if file_format != "JPEG":
                return Decoded(_READERS[file_format](data, reserve), file_format, len(data))
            pixels, header, plain = jpeg.read(data, reserve)
            return Decoded(pixels, file_format, len(data), header.quality, header if plain else None)
    except (BadImageError, MemoryError, ImportError):
        raise
    except UnidentifiedImageError as error:
        raise BadImageError(f"damaged {file_format} (its header cannot be read)") from error
    except Image.DecompressionBombError as error:
        raise BadImageError("outside the limit of 200 megapixels") from error
    except Exception as error:  # the libraries raise many types for damaged files
        raise BadImageError(f"damaged {file_format} ({' '.join(str(error).split())})") from error


def _readable_format(data: bytes, name: str) -> str:
    """One of FORMATS."""
    if not data:
        raise BadImageError("empty file")
    file_type = identify(data, name)
    if file_type is None:
        raise BadImageError(f"not an image in a supported format ({', '.join(FORMATS[1:])}); convert or replace it")
    if file_type.reason:
        raise BadImageError(file_type.reason)
    return file_type.name


def to_rgb(image: Image.Image) -> np.ndarray:
    """Upright by EXIF, scaled to 8 bits, with any alpha put on white."""
    check_size(*image.size)
    if data := _unread_file(image):
        return decode(data).pixels
    with Quiet():
        return pillow.flatten(image)


def _unread_file(image: Image.Image) -> bytes:
    """The file of an image that was opened and not touched since, so that it gets the same pixels as its path would."""
    if not isinstance(image, ImageFile.ImageFile) or image.format not in FORMATS or not image.fp:
        return b""
    loaded = not image.tile and image.format != "AVIF"  # which has no tiles, and lets go of its file as it loads
    if loaded or image.tell() or image.decoderconfig:  # another frame, or a draft at a smaller size
        return b""
    image.fp.seek(0)
    return image.fp.read()
