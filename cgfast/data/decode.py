"""The one decoder: any image file, judged by its content, to upright 8-bit RGB."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, UnidentifiedImageError

from cgfast.data.jpeg.codec import Header, decode_jpeg, read_header
from cgfast.errors import BadImageError

MAX_PIXELS = 200_000_000
MAX_SIDE = 65_535
# A format's position here is stored in datasets: only append.
FORMATS = ("unknown", "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000", "TGA")

_ORIENTATION, _SUBFILE_TYPE, _BITS_PER_SAMPLE = 0x0112, 254, 258
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# libjpeg's complaints about data that it could not decode. Pillow fills such parts with grey and says nothing.
_LOST_DATA = re.compile("premature end of data segment|bad Huffman code|bad arithmetic code|instead of RST")

if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(slots=True)
class Decoded:
    pixels: np.ndarray
    format: str
    file_bytes: int
    quality: int = 0
    """The nearest standard JPEG quality; 0 for other formats."""
    plain_jpeg: Header | None = None
    """Set when the file's own bytes decode to `pixels` in every reader, so that it can be stored as it is."""


def check_size(width: int, height: int, max_side: int = MAX_SIDE) -> None:
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > max_side:
        raise BadImageError(f"{width}x{height} is outside the limits of 200 megapixels and {max_side:,} a side")


def decode(data: bytes, reserve: Callable[[int], None] = lambda size_bytes: None, *, name: str = "") -> Decoded:
    """`reserve` is told how much memory the decoding will take, before it takes any."""
    if not data:
        raise BadImageError("empty file")
    header = read_header(data)
    try:
        if header:
            check_size(header.width, header.height)
            reserve(3 * header.width * header.height)
            pixels = _decode_strictly(data, header)
            if pixels is not None and header.ordinary and _turn(header.exif) is None:
                return Decoded(pixels, "JPEG", len(data), header.quality, header)
        image = _open(data)
        if image.format == "PNG":
            image.verify()  # loading alone skips the checksums
            image = _open(data)
        check_size(*image.size)
        reserve(10 * image.width * image.height)
        file_format = "JPEG" if image.format == "MPO" else str(image.format)
        return Decoded(to_rgb(image), file_format, len(data), header.quality if header else 0)
    except (BadImageError, MemoryError, ImportError):
        raise
    except UnidentifiedImageError as error:
        raise BadImageError(f"not an image in a supported format ({', '.join(FORMATS[1:])})") from error
    except Image.DecompressionBombError as error:
        raise BadImageError("outside the limit of 200 megapixels") from error
    except Exception as error:  # Pillow's plugins raise many types for damaged files
        raise BadImageError(f"damaged image ({error})") from error


def _decode_strictly(data: bytes, header: Header) -> np.ndarray | None:
    """None when the fast decoder refuses the file for a reason that loses no pixels."""
    try:
        return decode_jpeg(data, header.height, header.width, cmyk=header.components == 4)
    except BadImageError as error:
        if _LOST_DATA.search(str(error)):
            raise
        return None


def _turn(exif_bytes: bytes) -> Image.Transpose | None:
    if not exif_bytes:
        return None
    exif = Image.Exif()
    try:
        exif.load(exif_bytes)
        return _TURNS.get(exif.get(_ORIENTATION, 1))
    except Exception:  # broken metadata beside sound pixels: viewers show those unturned
        return None


def _open(data: bytes) -> Image.Image:
    Image.init()
    image = Image.open(io.BytesIO(data), formats=[name for name in FORMATS if name in Image.OPEN])
    if getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & 1:
        raise BadImageError("a camera raw file or other TIFF that starts with a preview; develop it to TIFF or PNG")
    return image


def to_rgb(image: Image.Image) -> np.ndarray:
    """Upright by EXIF, scaled to 8 bits, with any alpha put on white."""
    check_size(*image.size)
    depth = min(16, getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, (16,))[0])
    image.load()
    if (turn := _turn(image.info.get("exif", b""))) is not None:  # Pillow turns a TIFF itself as it loads
        image = image.transpose(turn)
    if image.mode[0] in "IF":
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**depth:
            raise BadImageError("floating-point or 32-bit pixels have no one right scale; save it with 8 or 16 bits")
        grey = np.rint(values * np.float32(255 / (2**depth - 1))).astype(np.uint8)
        grey[values == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
