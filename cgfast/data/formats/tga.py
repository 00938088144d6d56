"""TGA. Pillow expands the runs; what the bytes mean is decided here, as its reader takes every spare bit for alpha."""

import struct
from typing import NamedTuple

import numpy as np
from PIL import Image

from cgfast.data.formats.limits import Reserve, admit
from cgfast.data.formats.rgb import from_levels, on_white, upright, with_alpha

_HEADER = struct.Struct("<BBBHHB4xHHBB")
_MAPPED, _COLOUR, _GREY, _RUN_LENGTH = 1, 2, 3, 8
_COLOUR_LAYOUTS = {15: "BGR;15", 16: "BGR;15", 24: "BGR", 32: "BGRX"}
_DEPTHS = {_MAPPED: (8, 16), _COLOUR: tuple(_COLOUR_LAYOUTS), _GREY: (1, 8, 16)}
# The corner of the first pixel (bottom left, bottom right, top left, top right), as an EXIF orientation.
_ORIENTATIONS = (4, 3, 1, 2)
_FOOTER, _ALPHA_TYPE_AT = b"TRUEVISION-XFILE.\0", 494
_UNUSED, _STRAIGHT, _PREMULTIPLIED = 0, 3, 4


class _Header(NamedTuple):
    id_bytes: int
    has_map: int
    image_type: int
    map_first: int
    map_length: int
    map_depth: int
    width: int
    height: int
    depth: int
    descriptor: int

    @property
    def kind(self) -> int:
        return self.image_type & ~_RUN_LENGTH


def is_tga(data: bytes) -> bool:
    """The format has no signature, so this asks whether the header makes sense."""
    if len(data) < _HEADER.size:
        return False
    header = _Header(*_HEADER.unpack_from(data))
    if header.kind == _MAPPED and not (header.has_map and header.map_depth in _COLOUR_LAYOUTS):
        return False
    return header.has_map <= 1 and header.depth in _DEPTHS.get(header.kind, ()) and header.width * header.height > 0


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    header = _Header(*_HEADER.unpack_from(data))
    admit(header.width, header.height, reserve, bytes_per_pixel=24)
    entry_bytes = -(-header.map_depth // 8)
    map_at = _HEADER.size + header.id_bytes
    pixels_at = map_at + header.has_map * header.map_length * entry_bytes
    values = _pixel_bytes(memoryview(data)[pixels_at:], header)
    if header.kind == _MAPPED:
        entries = np.frombuffer(bytes(header.map_first * entry_bytes) + data[map_at:pixels_at], np.uint8)
        values = entries.reshape(-1, entry_bytes)[values.view(f"<u{values.shape[2]}")[..., 0]]
    return on_white(upright(_interpret(values, header, data), _ORIENTATIONS[header.descriptor >> 4 & 3]))


def _pixel_bytes(body: memoryview, header: _Header) -> np.ndarray:
    """H x W x the bytes of a pixel."""
    size, count = (header.width, header.height), -(-header.depth // 8)
    mode = ("L", "LA", "RGB", "RGBA")[count - 1]
    if header.depth == 1:
        image = Image.frombytes("1", size, body).convert("L")
    elif not header.image_type & _RUN_LENGTH:
        image = Image.frombytes(mode, size, body)
    else:
        try:
            image = Image.frombytes(mode, size, body, "tga_rle", mode, 1, 8 * count)
        except ValueError:  # Pillow lets no run go on into the next row, as older writers do: make it all one row
            image = Image.frombytes(mode, (header.width * header.height, 1), body, "tga_rle", mode, 1, 8 * count)
    return np.asarray(image).reshape(header.height, header.width, count)


def _interpret(values: np.ndarray, header: _Header, data: bytes) -> Image.Image:
    depth = header.map_depth if header.kind == _MAPPED else header.depth
    if header.kind == _GREY:
        image = from_levels(values[..., 0], "L")
    else:
        image = from_levels(values, "RGB", _COLOUR_LAYOUTS[depth])
    if depth not in (16, 32):
        return image
    spare = values[..., -1]
    if depth == 16 and header.kind != _GREY:
        spare = 255 * (spare >> 7)
        if not spare.any():  # many writers declare this one bit and never set it
            return image
    # A header counts the alpha bits of a pixel, so few writers count those of a palette.
    alpha_in_palette = header.kind == _MAPPED and depth == 32 and spare.any()
    alpha_type = _alpha_type(data, _STRAIGHT if header.descriptor & 15 or alpha_in_palette else _UNUSED)
    if alpha_type not in (_STRAIGHT, _PREMULTIPLIED):
        return image
    return with_alpha(image, spare, alpha_type == _PREMULTIPLIED)


def _alpha_type(data: bytes, default: int) -> int:
    """What the spare bits hold, if the file has the extension area that says so."""
    extension_at = int.from_bytes(data[-26:-22], "little") if data.endswith(_FOOTER) else 0
    return data[extension_at + _ALPHA_TYPE_AT] if 0 < extension_at < len(data) - _ALPHA_TYPE_AT else default
