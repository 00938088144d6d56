"""What a JPEG's header says, and the reference decoder (libjpeg-turbo: accurate DCT, smooth upsampling)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cgfast.data.jpeg.quality import nearest_quality
from cgfast.errors import BadImageError

Bytes = bytes | np.ndarray

HUFFMAN, END, SCAN, STEPS, INTERVAL = 0xC4, 0xD9, 0xDA, 0xDB, 0xDD
FRAMES = frozenset(range(0xC0, 0xD0)) - {HUFFMAN, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd8\xff]")  # not a stuffed byte, a restart or padding


@dataclass(slots=True)
class Header:
    width: int = 0
    height: int = 0
    components: int = 0
    mcu_width: int = 8
    mcu_height: int = 8
    ordinary: bool = False
    """8-bit Huffman-coded grey or colour, which FFCV and DALI decode too."""
    quality: int = 0
    exif: bytes = b""
    depth: int = 8
    progressive: bool = False

    @property
    def mcus(self) -> tuple[int, int]:
        """How many there are across, and down."""
        return -(-self.width // self.mcu_width), -(-self.height // self.mcu_height)


def segments(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """The marker, the body and the offset of each segment, passing over coded data and stray bytes."""
    at = 2
    while match := _MARKER.search(data, at):
        start = match.start()
        marker = data[start + 1]
        body = data[start + 4 : start + 2 + int.from_bytes(data[start + 2 : start + 4])]
        yield marker, body, start
        at = start + 4 + len(body)


def read_header(data: bytes) -> Header | None:
    """The header, or None if `data` is not a JPEG whose segments lead to a scan."""
    if not data.startswith(b"\xff\xd8"):
        return None
    header = Header()
    for marker, body, _ in segments(data):
        if marker == SCAN:
            return header if header.components else None
        if marker in FRAMES and len(body) >= 9:
            header.height, header.width = int.from_bytes(body[1:3]), int.from_bytes(body[3:5])
            header.depth, header.components = body[0], body[5]
            header.progressive = marker & 3 == 2
            header.ordinary = marker <= 0xC2 and header.depth == 8 and header.components in (1, 3)
            if header.components > 1:
                header.mcu_width = 8 * max(1, *(sampling >> 4 for sampling in body[7::3]))
                header.mcu_height = 8 * max(1, *(sampling & 15 for sampling in body[7::3]))
        elif marker == STEPS and len(body) > 64 and not header.quality:
            header.quality = nearest_quality(sum(body[2:129:2] if body[0] >> 4 else body[1:65]))
        elif marker == 0xE1 and body.startswith(b"Exif\0") and not header.exif:
            header.exif = body
    return None


def decode_jpeg(data: Bytes, height: int, width: int, cmyk: bool = False) -> np.ndarray:
    """Decode strictly. The size is known beforehand, so a damaged header allocates nothing."""
    import simplejpeg

    buffer = np.empty(height * width * (4 if cmyk else 3), np.uint8)
    try:
        pixels = simplejpeg.decode_jpeg(data, "CMYK" if cmyk else "RGB", buffer=buffer)
    except (ValueError, KeyError) as error:  # KeyError: a chroma layout that the binding has no name for
        raise BadImageError(f"damaged JPEG ({error})") from error
    if pixels.shape[:2] != (height, width):
        raise BadImageError(f"damaged JPEG (it is {pixels.shape[1]}x{pixels.shape[0]}, not {width}x{height})")
    return pixels
