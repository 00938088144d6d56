"""The nested boxes that AVIF, HEIC and JPEG 2000 files are made of."""

import struct
from collections.abc import Iterator


def boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The type and the content of each box in a row."""
    while len(data) >= 8:
        (size, kind), start = struct.unpack_from(">I4s", data), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16]), 16
        end = max(size, start) if size else len(data)
        yield kind, data[start:end]
        data = data[end:]


def find_box(data: memoryview, *path: bytes) -> memoryview:
    """The content of the first box along a path of types; empty if there is none."""
    for wanted in path:
        data = next((content for kind, content in boxes(data) if kind == wanted), data[:0])
    return data
