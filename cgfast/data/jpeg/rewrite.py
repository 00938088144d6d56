"""A sequential JPEG with the same coefficients, another restart interval and no metadata."""

import heapq
from collections.abc import Iterator

import numpy as np

from cgfast.data.jpeg.codec import END, FRAMES, HUFFMAN, INTERVAL, SCAN, STEPS, Header, segments
from cgfast.data.jpeg.frame import AC, DC
from cgfast.data.jpeg.lanes import MOST_BYTES_A_RUN
from cgfast.data.jpeg.recode import BLOCK, MOST_BYTES_A_CHANGE, SIZES, WALKER, walk, write_tiles

_START = b"\xff\xd8"
_JFIF = 0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0"  # which says that the colours are YCbCr
_MOST_BYTES_A_TILE_END = 4  # padding, its stuffed zero and a marker


def _code_lengths(tally: list[int]) -> list[tuple[int, int]]:
    """Huffman's (length, size) for each size that occurs, shortest first. The code of all ones stays free."""
    lengths = {size: 0 for size, count in enumerate(tally) if count} | {SIZES: 0}
    trees = [(tally[size] if size < SIZES else 0, [size]) for size in lengths]
    heapq.heapify(trees)
    while len(trees) > 1:
        (count, sizes), (other_count, other_sizes) = heapq.heappop(trees), heapq.heappop(trees)
        heapq.heappush(trees, (count + other_count, sizes + other_sizes))
        for size in sizes + other_sizes:
            lengths[size] += 1
    return sorted((length, size) for size, length in lengths.items() if size < SIZES)


def _codes(lengths: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The code and its length for each size."""
    codes, next_code = [(0, 0)] * SIZES, 0  # with 16 bits
    for length, size in lengths:
        codes[size] = next_code >> 16 - length, length
        next_code += 1 << 16 - length
    return codes


def _header(
    data: bytes, frame: np.void, dc_tables: list[list[tuple[int, int]]], interval: int
) -> Iterator[tuple[int, bytes]]:
    """The marker and the body of each segment."""
    yield _JFIF
    for marker, body, _ in segments(data):
        if marker == SCAN:
            break
        if marker == STEPS or marker in FRAMES:
            yield marker, body
    for number, table in enumerate(dc_tables):
        lengths, sizes = zip(*table, strict=True)
        yield HUFFMAN, bytes([DC + number, *map(lengths.count, range(1, 17)), *sizes])
    names, ac_tables = (frame[key][: frame["components"]].tolist() for key in ("names", "ac_tables"))
    for ac in sorted(set(ac_tables)):
        counts = frame["counts"][ac].tobytes()
        yield HUFFMAN, bytes([16 + ac - AC]) + counts + frame["symbols"][ac, : sum(counts)].tobytes()
    yield INTERVAL, interval.to_bytes(2)
    choices = (bytes([name, 16 * min(place, 1) + ac_tables[place] - AC]) for place, name in enumerate(names))
    yield SCAN, bytes([len(names)]) + b"".join(choices) + bytes([0, 63, 0])


def with_interval(data: bytes, header: Header, interval: int) -> bytes | None:
    """`interval` must divide the count of MCUs. None for a file that the kernels do not take."""
    columns, rows = header.mcus
    blocks = np.empty((rows * columns, header.mcu_width * header.mcu_height // 64 + header.components - 1), BLOCK)
    walkers, stream = np.zeros(1, WALKER), np.empty(len(data) + MOST_BYTES_A_RUN, np.uint8)
    if not walk(np.frombuffer(data, np.uint8).ctypes.data, len(data), walkers, interval, stream, blocks):
        return None

    frame = walkers[0]["frame"]
    dc_tables = [_code_lengths(tally) for tally in walkers[0]["tally"].tolist() if any(tally)]
    codes = np.array(list(map(_codes, dc_tables)))[frame["component_of"][: frame["blocks"]].clip(max=1)]
    most_bytes = len(stream) + MOST_BYTES_A_CHANGE * blocks.size
    scan = np.empty(2 * most_bytes + _MOST_BYTES_A_TILE_END * len(blocks), np.uint8)  # any byte may need stuffing
    length = write_tiles(stream, blocks, interval, codes, np.empty(most_bytes, np.uint8), scan)
    scan[length - 1] = END
    parts = (
        bytes([0xFF, marker]) + (2 + len(body)).to_bytes(2) + body
        for marker, body in _header(data, frame, dc_tables, interval)
    )
    return b"".join([_START, *parts, scan[:length].data])
