"""JPEG. The strict decoder judges whether all of the data are there; Pillow reads what is whole but unusual."""

import re
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from cgfast.data.formats import pillow
from cgfast.data.formats.limits import Reserve, admit
from cgfast.data.formats.rgb import exif_orientation
from cgfast.data.jpeg.codec import END, FRAMES, SCAN, Header, decode_jpeg, read_header, segments
from cgfast.errors import BadImageError

# libjpeg's complaints about data that it could not decode. Pillow fills such parts with grey and says nothing.
_LOST_DATA = re.compile("premature end of data segment|bad Huffman code|bad arithmetic code|instead of RST")
_PROGRESSIVE, _LOSSLESS = 0xC2, 0xC3


class _Part(NamedTuple):
    marker: int
    body: bytes
    whole: bytes
    """With its marker and length and, for a scan, its coded data."""


def read(data: bytes, reserve: Reserve) -> tuple[np.ndarray, Header, bool]:
    """The pixels, the header, and whether every reader gets those pixels from the file as it is."""
    header = read_header(data)
    if not header:
        raise BadImageError("damaged JPEG (its header is incomplete)")
    # libjpeg keeps every coefficient of a progressive file until its last scan.
    admit(header.width, header.height, reserve, bytes_per_pixel=3 + 2 * header.components * header.progressive)
    if header.depth != 8:
        raise BadImageError(f"a {header.depth}-bit JPEG is not supported; convert it to PNG or TIFF")
    pixels = _decode_strictly(data, header)
    if pixels is None:
        data = _mended(data, header)
    elif header.ordinary and exif_orientation(header.exif) == 1:
        return pixels, header, True
    del pixels
    return pillow.read(data, reserve, "JPEG"), header, False


def _decode_strictly(data: bytes, header: Header) -> np.ndarray | None:
    """None when the fast decoder refuses the file for a reason that loses no pixels."""
    try:
        return decode_jpeg(data, header.height, header.width, cmyk=header.components == 4)
    except BadImageError as error:
        if _LOST_DATA.search(str(error)):
            raise
        return None


def _mended(data: bytes, header: Header) -> bytes:
    """The file without stray bytes and with an end marker, if that makes it sound; otherwise the file as it is.

    The strict decoder stops at the first flaw, so only without those does it get to see whether data are missing.
    """
    parts, closed = _parts(data)
    if not closed and not _has_every_scan(parts):
        raise BadImageError("damaged JPEG (it is cut short)")
    body = b"\xff\xd8" + b"".join(part.whole for part in parts)
    candidates: Iterable[bytes] = [body]
    if not closed and body.endswith(b"\0"):
        # A broken download leaves zeros where the rest should be, and zeros decode without complaint.
        # So only the few that a whole scan may end in count as data.
        candidates = chain(candidates, (body.rstrip(b"\0") + bytes(zeros) for zeros in (3, 2, 1, 0)))
    for candidate in candidates:
        if _decode_strictly(mended := candidate + b"\xff\xd9", header) is not None:
            return mended
    return data


def _parts(data: bytes) -> tuple[list[_Part], bool]:
    """The segments before the end marker, and whether there is one."""
    parts: list[_Part] = []
    for (marker, body, start), (_, _, following) in pairwise(chain(segments(data), [(0, b"", len(data))])):
        if marker == END:
            return parts, True
        parts.append(_Part(marker, body, data[start : following if marker == SCAN else start + 4 + len(body)]))
    return parts, False


def _has_every_scan(parts: list[_Part]) -> bool:
    """Whether every coefficient gets its last bit. A file that is cut between two scans decodes without complaint."""
    missing: set[tuple[int, int]] = set()
    frame = 0
    for part in parts:
        if part.marker in FRAMES:
            frame = part.marker
            missing = {(component, coefficient) for component in part.body[6::3] for coefficient in range(64)}
        elif part.marker == SCAN and len(part.whole) > 4 + len(part.body):
            first, last, approximation = part.body[-3:] if frame == _PROGRESSIVE else (0, 63, 0)
            if approximation & 15 == 0:
                missing -= {(component, k) for component in part.body[1:-3:2] for k in range(first, last + 1)}
    return frame <= _LOSSLESS and not missing  # arithmetic coding, the later frame types, hides any cut
