"""From planes of Y, Cb and Cr to RGB, bit for bit as libjpeg does it with its smooth ("fancy") upsampling.

Planes are rows of one uint8 array. Whole vectors are read and written, so every array needs SLACK bytes at its end.
"""

from collections.abc import Callable

import numpy as np
from numba import uint64

from cgfast.kernels import inner
from cgfast.vectors import Array, Lanes, vectorised

STEP = 32  # pixels at a time
SLACK = 3 * STEP
MARGIN = 16  # bytes before each row of a plane
LEAST_SMOOTH_WIDTH = 5  # libjpeg repeats the chroma of a narrower image


def _blended(plane: Array, near: Lanes, far: Lanes) -> Lanes:
    """Four times the chroma at a row of pixels: three parts of the nearer row of samples and one of the other."""
    return plane.load(near, 16).widened() * 3 + plane.load(far, 16).widened()


def _doubled(plane: Array, near: Lanes, far: Lanes, roundings: tuple[int, int]) -> tuple[Lanes, Lanes]:
    """The chroma of 32 pixels, each three parts of the nearer column of samples and one of the other."""
    own = _blended(plane, near, far) * 3
    even = own + _blended(plane, near - 1, far - 1) + roundings[0] >> 4
    odd = own + _blended(plane, near + 1, far + 1) + roundings[1] >> 4
    return even.zipped(odd)


@vectorised
def _double_across(plane: Array, at: Lanes, out: Array, to: Lanes) -> None:
    out.store(to, Lanes.packed(*_doubled(plane, at, at, (4, 8))))


@vectorised
def _double_both_ways(plane: Array, near: Lanes, far: Lanes, out: Array, to: Lanes) -> None:
    out.store(to, Lanes.packed(*_doubled(plane, near, far, (8, 7))))


@inner
def _upsample(planes: np.void, levels: np.ndarray, near: int, far: int, y: int, out: np.ndarray) -> None:
    """Fill `out` with the chroma of row `y` of the pixels."""
    if planes["across"] == 1:
        for x in range(len(out)):
            out[x] = (3 * levels[uint64(near + x)] + levels[uint64(far + x)] + 1 + y % 2) >> 2
    elif planes["is_narrow"]:
        for x in range(LEAST_SMOOTH_WIDTH):
            out[x] = levels[near + x // 2]
    else:
        for x in range(0, len(out), STEP):
            if planes["down"] == 1:
                _double_across(levels, near + x // 2, out, x)
            else:
                _double_both_ways(levels, near + x // 2, far + x // 2, out, x)


def _rgb(luma: Lanes, blue: Lanes, red: Lanes) -> list[Lanes]:
    """R = Y + 1.402 Cr, G = Y - 0.34414 Cb - 0.71414 Cr, B = Y + 1.772 Cb. Whole parts are added apart from the
    fractions, so that those fit 16 bits."""
    blue, red = blue - 128, red - 128
    lower, upper = (pairs.pair_products((-22554, 18734)) + 32768 >> 16 for pairs in blue.zipped(red))
    return [
        luma + red + ((red * 2).high_products(26345) + 1 >> 1),
        luma - red + lower.packed(upper),
        luma + blue * 2 + ((blue * 2).high_products(-14942) + 1 >> 1),
    ]


def in_words(convert: Callable[..., list[Lanes]], channels: list[Lanes]) -> list[Lanes]:
    """Convert channels of bytes in 16 bits, half of the pixels at a time, and clip the results to bytes."""
    halves = zip(*(lanes.zipped(lanes & 0) for lanes in channels), strict=True)
    lower, upper = (convert(*(lanes.seen_as(16) for lanes in half)) for half in halves)
    return list(map(Lanes.packed, lower, upper))


def _store_pixels(out: Array, to: Lanes, red: Lanes, green: Lanes, blue: Lanes) -> None:
    order = (STEP * channel + x for x in range(STEP) for channel in range(3))
    out.store(to, red.joined(green).pick(order, blue.joined(blue)))


@vectorised
def _convert(planes: Array, luma: Lanes, blue: Lanes, red: Lanes, out: Array, to: Lanes) -> None:
    _store_pixels(out, to, *in_words(_rgb, [planes.load(at, STEP) for at in (luma, blue, red)]))


@vectorised
def _repeat_grey(planes: Array, luma: Lanes, out: Array, to: Lanes) -> None:
    _store_pixels(out, to, *[planes.load(luma, STEP)] * 3)


PLANES = np.dtype(
    [
        ("components", "i8"),
        ("across", "i8"),  # pixels a chroma sample: 1 or 2
        ("down", "i8"),
        ("height", "i8"),  # in pixels, without what only fills the last blocks
        ("width", "i8"),
        ("is_narrow", "i8"),  # whether the whole image is below LEAST_SMOOTH_WIDTH
        ("stride", "i8"),
        ("starts", "i8", 3),
    ]
)


@inner
def lay_out(planes: np.void, rows: int, columns: int) -> int:
    """Place planes of that size in one array, after two rows for upsampled chroma. Returns the bytes that it needs."""
    planes["stride"] = stride = MARGIN + columns + 2 * STEP
    for component in range(3):
        planes["starts"][component] = (2 + component * rows) * stride + MARGIN
    return (2 + planes["components"] * rows) * stride + SLACK


@inner
def to_rgb(planes: np.void, levels: np.ndarray, top: int, left: int, bottom: int, right: int, out: np.ndarray) -> None:
    """Write a box of the planes to `out`, row after row. The planes' edges are taken for the image's."""
    stride, across, down, starts = planes["stride"], planes["across"], planes["down"], planes["starts"]
    last_row, last_column = (planes["height"] - 1) // down, (planes["width"] - 1) // across
    if across > 1:
        for component in range(1, 3):
            for row in range(last_row + 1):
                at = starts[component] + row * stride
                levels[at - 1], levels[at + last_column + 1] = levels[at], levels[at + last_column]

    first, width = left // across, right - left
    for y in range(top, bottom):
        luma, to = starts[0] + y * stride + left, 3 * width * (y - top)
        if planes["components"] == 1:
            for x in range(0, width, STEP):
                _repeat_grey(levels, luma + x, out, to + 3 * x)
            continue
        blue, red = luma + starts[1] - starts[0], luma + starts[2] - starts[0]
        if across * down > 1:
            near = y // down
            far = min(max(near + 2 * (y % 2) - 1, 0), last_row)
            for spare in range(2):
                column = starts[1 + spare] + first
                upsampled = levels[spare * stride : spare * stride + (width // STEP + 1) * STEP]
                _upsample(planes, levels, column + near * stride, column + far * stride, y, upsampled)
            blue = left - first * across
            red = blue + stride
        for x in range(0, width, STEP):
            _convert(levels, luma + x, blue + x, red + x, out, to + 3 * x)
