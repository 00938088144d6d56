"""The steps that all formats share on the way to upright 8-bit RGB: scaling, turning, and putting alpha on white."""

import numpy as np
from PIL import Image

from cgfast.errors import BadImageError

ORIENTATION_TAG = 274
NO_SCALE = "floating-point, signed or 32-bit pixels have no one right scale; save it with 8 or 16 unsigned bits"

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def exif_orientation(exif_bytes: bytes) -> int:
    """From 1, which is upright, to 8."""
    if not exif_bytes:
        return 1
    exif = Image.Exif()
    try:
        exif.load(exif_bytes)
        orientation = exif.get(ORIENTATION_TAG, 1)
        return orientation if orientation in _TURNS else 1
    except Exception:  # broken metadata beside sound pixels: viewers show those unturned
        return 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def eight_bits(samples: np.ndarray, depth: int) -> np.ndarray:
    """Scale H x W grey, or H x W x C colour, from `depth` bits.

    Deep colour keeps its top byte, as in Pillow's readers, so that a picture gets the same levels from each of them.
    """
    if samples.dtype == np.uint8 and depth == 8:
        return samples
    if samples.itemsize == 4 and 0 < samples.max() < 256:  # likelier 8 bits in a wide type than a black picture
        raise BadImageError(NO_SCALE)
    if samples.dtype.kind not in "bui" or samples.min() < 0 or int(samples.max()) >= 2**depth:
        raise BadImageError(NO_SCALE)
    if samples.ndim == 3 and depth > 8:
        return (samples >> (depth - 8)).astype(np.uint8)
    return np.rint(samples * np.float32(255 / (2**depth - 1))).astype(np.uint8)


def from_levels(levels: np.ndarray, mode: str, raw_mode: str | None = None) -> Image.Image:
    """An image in a Pillow `mode`, from H x W (x C) bytes that are laid out as that mode, or as `raw_mode`."""
    size = levels.shape[1], levels.shape[0]
    return Image.frombytes(mode, size, np.ascontiguousarray(levels).data, "raw", raw_mode or mode)


def with_alpha(image: Image.Image, alpha: np.ndarray, premultiplied: bool = False) -> Image.Image:
    bands = *image.convert("RGB").split(), Image.fromarray(alpha)
    return Image.merge("RGBa" if premultiplied else "RGBA", bands)


def on_white(image: Image.Image) -> np.ndarray:
    """The RGB array of an 8-bit image in any mode."""
    if image.mode == "La":
        image = image.convert("LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
