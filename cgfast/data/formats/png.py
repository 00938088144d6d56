"""PNG. The decoders see only the chunks that bear on the pixels, so no other can make them fail."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from cgfast.data.formats import pillow
from cgfast.data.formats.limits import Reserve, admit
from cgfast.data.formats.rgb import eight_bits, exif_orientation, from_levels, upright, with_alpha
from cgfast.errors import BadImageError

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_ESSENTIAL = (b"IHDR", b"PLTE", b"IDAT")
_GREY, _RGB, _PALETTE = 0, 2, 3


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    chunks, exif = _sound_chunks(data)
    width, height, depth, colour_type = struct.unpack_from(">8xIIBB", chunks[b"IHDR"][0])
    key_bytes = {_GREY: 2, _RGB: 6}.get(colour_type)
    transparency = [chunk for chunk in chunks[b"tRNS"][:1] if colour_type == _PALETTE or len(chunk) - 12 == key_bytes]
    palette = chunks[b"PLTE"] if colour_type == _PALETTE else []
    bare = b"".join([_SIGNATURE, chunks[b"IHDR"][0], *palette, *transparency, *chunks[b"IDAT"], _END])
    if transparency and key_bytes and depth != 8:
        admit(width, height, reserve, bytes_per_pixel=30)
        image = _with_colour_key(bare)
    else:
        image = pillow.open_image(bare, reserve, "PNG")
        _load_every_row(image, bare)
    return pillow.flatten(upright(image, exif_orientation(exif)))


def _load_every_row(image: Image.Image, data: bytes) -> None:
    """Where the data end early, Pillow leaves the other rows untouched. A mark in the last row shows that cheaply."""
    canvas, corner = Image.new(image.mode, image.size, None), (0, image.height - 1)
    canvas.putpixel(corner, 1)
    mark, image.im = canvas.getpixel(corner), canvas.im
    image.load()
    if image.getpixel(corner) == mark:  # which may be the pixel's true value
        import imagecodecs

        imagecodecs.png_decode(data)  # raises if rows are missing


def _with_colour_key(data: bytes) -> Image.Image:
    """Pillow compares the transparent colour with levels that it has already scaled; libpng makes it an alpha."""
    import imagecodecs

    samples = imagecodecs.png_decode(data)
    depth = 8 * samples.itemsize
    colour, mode = (samples[..., 0], "L") if samples.shape[2] == 2 else (samples[..., :3], "RGB")
    return with_alpha(from_levels(eight_bits(colour, depth), mode), eight_bits(samples[..., -1], depth))


def _sound_chunks(data: bytes) -> tuple[dict[bytes, list[memoryview]], bytes]:
    """The chunks that make the pixels, by type, and the EXIF data. Like libpng, drops a faulty optional chunk."""
    chunks: dict[bytes, list[memoryview]] = {kind: [] for kind in (*_ESSENTIAL, b"tRNS")}
    exif = b""
    for kind, chunk in _chunks(data):
        body = chunk[8:-4]
        holds_exif = kind == b"eXIf" or (kind == b"tEXt" and body[:5] == b"exif\0")
        if kind not in chunks and not holds_exif:
            continue
        if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
            if kind in _ESSENTIAL:
                raise BadImageError(f"damaged PNG (its {kind.decode()} chunk is cut short or has a wrong checksum)")
        elif holds_exif:
            exif = bytes(body).removeprefix(b"exif\0")
        else:
            chunks[kind].append(chunk)
    if not chunks[b"IHDR"] or not chunks[b"IDAT"]:
        raise BadImageError("damaged PNG (its header or its pixel data are missing)")
    return chunks, exif


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's type, and all of its bytes, up to the end chunk or to where that should be."""
    view, at = memoryview(data), len(_SIGNATURE)
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"IEND" or kind == bytes(4):
            return
        yield kind, view[at : at + 12 + length]
        at += 12 + length
