"""The parts of the container of AVIF and HEIC (ISO/IEC 23008-12) that their libraries give no access to."""

import io
from collections.abc import Iterator

from cgfast.data.formats.boxes import boxes, find_box
from cgfast.errors import BadImageError

_VERSION_AND_FLAGS = 4


class _Fields:
    """Reads the numbers of a box that starts with a version and flags."""

    def __init__(self, content: memoryview) -> None:
        self._stream = io.BytesIO(content)
        self.version, self.flags = self.take(1), self.take(3)

    def take(self, size_bytes: int) -> int:
        field = self._stream.read(size_bytes)
        if len(field) < size_bytes:
            raise EOFError("a table in its header is cut short")
        return int.from_bytes(field)


def primary_properties(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """The property boxes of the main picture, and not those of its tiles, alpha or thumbnail."""
    meta = _meta(data)
    primary = int.from_bytes(find_box(meta, b"pitm")[_VERSION_AND_FLAGS:])
    properties = list(boxes(find_box(meta, b"iprp", b"ipco")))
    for kind, content in boxes(find_box(meta, b"iprp")):
        if kind == b"ipma":
            yield from (properties[number - 1] for item, number in _associations(content) if item == primary and number)


def item_spans(data: bytes, item_type: bytes) -> list[tuple[int, int]]:
    """The offset in the file and the length of each item of a type."""
    meta = _meta(data)
    listing = find_box(meta, b"iinf")
    items = set()
    for _, content in boxes(listing[_VERSION_AND_FLAGS + (4 if listing[0] else 2) :]):
        entry = _Fields(content)
        item, _protection = entry.take(4 if entry.version > 2 else 2), entry.take(2)
        if entry.version >= 2 and entry.take(4).to_bytes(4) == item_type:
            items.add(item)
    return [(offset, length) for item, offset, length in _locations(find_box(meta, b"iloc")) if item in items]


def without_exif(data: bytes) -> bytes:
    """The file with its EXIF items renamed to a type that readers pass over."""
    listing = bytes(find_box(_meta(data), b"iinf"))
    return data.replace(listing, listing.replace(b"\0\0Exif", b"\0\0skip"), 1)


def _meta(data: bytes) -> memoryview:
    return find_box(memoryview(data), b"meta")[_VERSION_AND_FLAGS:]


def _associations(ipma: memoryview) -> Iterator[tuple[int, int]]:
    """Pairs of an item and the number of a property that it has, counted from 1."""
    table = _Fields(ipma)
    number_bytes = 2 if table.flags & 1 else 1
    essential_bit = 1 << (8 * number_bytes - 1)
    for _ in range(table.take(4)):
        item = table.take(4 if table.version else 2)
        for _ in range(table.take(1)):
            yield item, table.take(number_bytes) & ~essential_bit


def _locations(iloc: memoryview) -> Iterator[tuple[int, int, int]]:
    """(item, offset, length) for each piece that is addressed from the start of the file."""
    table = _Fields(iloc)
    offset_bytes, length_bytes = divmod(table.take(1), 16)
    base_bytes, index_bytes = divmod(table.take(1), 16)
    item_bytes = 4 if table.version == 2 else 2
    for _ in range(table.take(item_bytes)):
        item = table.take(item_bytes)
        indirect = table.take(2) & 15 if table.version else 0
        other_file, base = table.take(2), table.take(base_bytes)
        for _ in range(table.take(2)):
            table.take(index_bytes if table.version else 0)
            offset, length = base + table.take(offset_bytes), table.take(length_bytes)
            if not indirect and not other_file:
                yield item, offset, length


def check_complete(data: bytes, kind: bytes, file_format: str) -> None:
    """The libraries decode zeros without a word, and libheif leaves a missing tile of a phone's picture blank."""
    for offset, length in item_spans(data, kind):
        # Coded data neither start nor end with a run of zeros, but a broken download leaves them.
        coded = memoryview(data)[offset : offset + length]
        if length and (len(coded) < length or not any(coded[:4]) or not any(coded[-16:])):
            raise BadImageError(f"damaged {file_format} (some of its pixel data are missing)")
