"""The kernel that decodes a box of a JPEG: it hands the tiles under the box to the lanes, and makes pixels of what
they give back. Whatever it does not expect makes it give up, and leave the verdict to libjpeg."""

import numpy as np

from cgfast.data.jpeg import colour, lanes
from cgfast.data.jpeg.dct import ZIGZAG_PLACES, inverse
from cgfast.data.jpeg.frame import read_frame
from cgfast.data.jpeg.lanes import BLOCKS, DONE, IDLE, LANES, ROOM
from cgfast.data.jpeg.stream import find_tile, unstuff
from cgfast.kernels import bytes_at, cached, inner
from cgfast.vectors import Array, Lanes, vectorised

ADDRESS, SIZE, HEIGHT, WIDTH, TOP, LEFT, BOTTOM, RIGHT = range(8)
"""The columns of a request: where the file is, the size that its image must have, and the box. One with a SIZE of 0
is passed by."""

PROGRESS = np.dtype(
    [
        ("steps", "i2", (3, 64)),  # of each component, as the transform takes them
        ("planes", colour.PLANES),
        ("top", "i8"),  # this and the next three: the box, in MCUs
        ("left", "i8"),
        ("bottom", "i8"),
        ("right", "i8"),
        ("wanted", "i8"),  # the first MCU of the box that no lane has been given
        ("tile", "i8"),  # the last that was given out
        ("read_to", "i8"),  # in the file
        ("written_to", "i8"),  # in the stream
        ("firsts", "i8", LANES),  # of each lane: the first MCU of its run
        ("counts", "i8", LANES),  # MCUs in its run
        ("stops", "i8", LANES),  # the MCU after the last that is wanted of its tile
        ("ends", "i8", LANES),  # of its tile in the stream, in bits
        ("means", "i8", (LANES, 3)),  # of the last block of each component, which the next is coded against
    ]
)


@inner
def _begin(frame: np.void, request: np.ndarray, progress: np.void) -> int:
    """Returns the bytes that the planes take."""
    across, down, height, width = frame["across"], frame["down"], frame["height"], frame["width"]
    # Halved chroma is interpolated from the next sample over.
    progress["top"] = top = max(request[TOP] - down + 1, 0) // (8 * down)
    progress["left"] = left = max(request[LEFT] - across + 1, 0) // (8 * across)
    progress["bottom"] = bottom = -(-min(request[BOTTOM] + down - 1, height) // (8 * down))
    progress["right"] = right = -(-min(request[RIGHT] + across - 1, width) // (8 * across))
    progress["wanted"], progress["read_to"] = top * frame["columns"] + left, frame["scan"]
    progress["tile"] = progress["written_to"] = 0
    for component in range(frame["components"]):
        for i in range(64):
            progress["steps"][component, ZIGZAG_PLACES[i]] = frame["steps"][frame["step_tables"][component], i]

    planes = progress["planes"]
    planes["components"], planes["across"], planes["down"] = frame["components"], across, down
    planes["height"] = min(8 * down * bottom, height) - 8 * down * top
    planes["width"] = min(8 * across * right, width) - 8 * across * left
    planes["is_narrow"] = width < colour.LEAST_SMOOTH_WIDTH
    return colour.lay_out(planes, 8 * down * (bottom - top), 8 * across * (right - left))


@inner
def _give_tile(data: np.ndarray, stream: np.ndarray, decoder: np.void, progress: np.void, lane: int) -> bool:
    """Give the lane the next tile that is under the box. Returns whether the file has it."""
    interval, columns = decoder["frame"]["interval"], decoder["frame"]["columns"]
    tile = progress["wanted"] // interval
    start = find_tile(data, progress["read_to"], progress["tile"], tile)
    if start < 0:
        return False
    decoder["positions"][lane] = 8 * progress["written_to"]
    progress["read_to"], progress["written_to"] = unstuff(data, start, stream, progress["written_to"])
    progress["tile"], progress["ends"][lane] = tile, 8 * progress["written_to"]
    for component in range(3):
        progress["means"][lane, component] = 0

    # A tile of another program's may run over the end of a row.
    left, right = progress["left"], progress["right"]
    row, column = divmod(min((tile + 1) * interval, (progress["bottom"] - 1) * columns + right), columns)
    progress["firsts"][lane] = tile * interval
    progress["stops"][lane] = row * columns + min(column, right) if column > left else (row - 1) * columns + right
    progress["wanted"] = row * columns + max(column, left) if column < right else (row + 1) * columns + left
    return True


@vectorised
def _clear_block(coefficients: Array, start: Lanes) -> None:
    coefficients.store(start, coefficients.load(start, 64) & 0)


@inner
def _finish_run(decoder: np.void, progress: np.void, lane: int, levels: np.ndarray) -> None:
    """Transform the lane's blocks that are under the box, and clear them all."""
    frame, coefficients, planes = decoder["frame"], decoder["coefficients"], progress["planes"]
    across, down, stride = frame["across"], frame["down"], planes["stride"]
    row, column = divmod(progress["firsts"][lane], frame["columns"])
    at = lane * ROOM + 64 * (BLOCKS - progress["counts"][lane] * frame["blocks"])
    for _ in range(progress["counts"][lane]):
        for block in range(frame["blocks"]):
            component = frame["component_of"][block]
            progress["means"][lane, component] += coefficients[at]
            coefficients[at] = progress["means"][lane, component]
            at += 64

    at -= 64 * progress["counts"][lane] * frame["blocks"]
    for _ in range(progress["counts"][lane]):
        is_wanted = row >= progress["top"] and progress["left"] <= column < progress["right"]
        for block in range(frame["blocks"]):
            component, y, x = frame["component_of"][block], row - progress["top"], column - progress["left"]
            if not component:
                y, x = y * down + (block >> across - 1), x * across + (block & across - 1)
            if is_wanted:
                corner = planes["starts"][component] + 8 * (y * stride + x)
                decoder["is_damaged"] |= inverse(coefficients, at, progress["steps"][component], levels, corner, stride)
            _clear_block(coefficients, at)
            at += 64
        column += 1
        if column == frame["columns"]:
            row, column = row + 1, 0
    progress["firsts"][lane] += progress["counts"][lane]


@inner
def _is_in_step(decoder: np.void, progress: np.void, lane: int) -> bool:
    """Whether the lane is still inside its tile, and has used all but the padding of one that it has finished."""
    frame, mcu = decoder["frame"], progress["firsts"][lane]
    unused_bits = progress["ends"][lane] - decoder["positions"][lane]
    is_at_end = mcu % frame["interval"] == 0 or mcu == frame["rows"] * frame["columns"]
    return not decoder["is_damaged"] and unused_bits >= 0 and (unused_bits < 8 or not is_at_end)


@inner
def _fill_planes(data: np.ndarray, stream: np.ndarray, decoder: np.void, progress: np.void, levels: np.ndarray) -> bool:
    frame, states = decoder["frame"], decoder["states"]
    for lane in range(LANES):
        progress["firsts"][lane] = progress["stops"][lane] = 0
    while True:
        busy_lanes = last_busy = 0
        for lane in range(LANES):
            if states[lane] == DONE:
                _finish_run(decoder, progress, lane, levels)
                if not _is_in_step(decoder, progress, lane):
                    return False
                states[lane] = IDLE
            if states[lane] == IDLE:
                if progress["firsts"][lane] == progress["stops"][lane]:
                    if progress["wanted"] >= progress["bottom"] * frame["columns"]:
                        continue
                    if not _give_tile(data, stream, decoder, progress, lane):
                        return False
                count = min(progress["stops"][lane] - progress["firsts"][lane], BLOCKS // frame["blocks"])
                progress["counts"][lane] = count
                lanes.start_run(decoder, lane, count * frame["blocks"])
            busy_lanes, last_busy = busy_lanes + 1, lane
        if busy_lanes > 1:
            lanes.advance(decoder, stream)
        elif busy_lanes:
            lanes.advance_alone(decoder, stream, last_busy)
        else:
            return True


@cached
def decode_boxes(
    requests: np.ndarray, decoders: np.ndarray, progresses: np.ndarray, room: np.ndarray, addresses: np.ndarray
) -> tuple[int, int]:
    """Put the boxes' pixels in `room`, and note the address of each, or 0 for a file that is left to libjpeg.

    Returns how many requests it has dealt with and, if it ran out of room, how many bytes the next one takes.
    """
    decoder, progress, used = decoders[0], progresses[0], 0
    frame = decoder["frame"]
    for number in range(len(requests)):
        request, addresses[number] = requests[number], 0
        data = bytes_at(request[ADDRESS], request[SIZE])
        if not read_frame(data, frame) or frame["height"] != request[HEIGHT] or frame["width"] != request[WIDTH]:
            continue
        pixel_bytes = 3 * (request[BOTTOM] - request[TOP]) * (request[RIGHT] - request[LEFT]) + colour.SLACK
        level_bytes, stream_bytes = _begin(frame, request, progress), len(data) + lanes.MOST_BYTES_A_RUN
        if used + pixel_bytes + level_bytes + stream_bytes > len(room):
            return number, pixel_bytes + level_bytes + stream_bytes
        pixels, work = room[used : used + pixel_bytes], room[len(room) - level_bytes - stream_bytes :]
        lanes.prepare(decoder)
        if _fill_planes(data, work[:stream_bytes], decoder, progress, work[stream_bytes:]):
            y, x = 8 * frame["down"] * progress["top"], 8 * frame["across"] * progress["left"]
            top, left, bottom, right = request[TOP] - y, request[LEFT] - x, request[BOTTOM] - y, request[RIGHT] - x
            colour.to_rgb(progress["planes"], work[stream_bytes:], top, left, bottom, right, pixels)
            addresses[number], used = pixels.ctypes.data, used + pixel_bytes
    return len(requests), 0
