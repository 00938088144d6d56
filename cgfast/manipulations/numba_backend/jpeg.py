"""What libjpeg makes of an image that it compresses and decodes again. The lossless entropy coding is left out."""

import numpy as np
from numpy import int32 as i32

from cgfast.data.jpeg import colour
from cgfast.data.jpeg.dct import PLACES, forward, inverse, set_divisor
from cgfast.data.jpeg.quality import STEPS_BY_QUALITY
from cgfast.kernels import cached, copy
from cgfast.manipulations.numba_backend.common import Work, kernel, stepped
from cgfast.vectors import Array, Lanes, vectorised

_PIXELS = 32  # at a time
_ROUNDINGS = 1, 2  # so that halves go down and up in turn


def _from_rgb(red: Lanes, green: Lanes, blue: Lanes) -> list[Lanes]:
    """Y, Cb and Cr, with weights times 2**16. Green's is split, and a half is negative, to fit 16 bits."""
    halves = []
    for first, second in zip(red.zipped(green), blue.zipped(green), strict=True):
        luma = first.pair_products((19595, 22086)) + second.pair_products((7471, 16384)) + 32768
        middle = luma * 0 + (128 << 16) + 32767
        bluer = middle - first.pair_products((11059, 21709)) - second.pair_products((-32768, 0))
        redder = middle - first.pair_products((-32768, 27439)) - second.pair_products((5329, 0))
        halves.append([luma >> 16, bluer >> 16, redder >> 16])
    return list(map(Lanes.packed, *halves))


@vectorised
def _separate(source: Array, at: Lanes, levels: Array, luma: Lanes, blue: Lanes, red: Lanes) -> None:
    pixels = source.load(at, 3 * _PIXELS)
    channels = [pixels.pick(range(channel, 3 * _PIXELS, 3)) for channel in range(3)]
    for to, lanes in zip((luma, blue, red), colour.in_words(_from_rgb, channels), strict=True):
        levels.store(to, lanes)


@vectorised
def _halve(levels: Array, upper: Lanes, lower: Lanes, to: Lanes) -> None:
    """Means of 2 x 2."""
    first, second = (levels.load(at, _PIXELS).seen_as(16) for at in (upper, lower))
    total = (first & 255) + (first >> 8 & 255) + (second & 255) + (second >> 8 & 255)
    levels.store(to, (total + _ROUNDINGS >> 2).narrowed())


@kernel
def _row(planes: np.void, levels: np.ndarray, component: int, y: int, columns: int) -> np.ndarray:
    start = planes["starts"][component] + y * planes["stride"]
    return levels[start : start + columns]


@kernel
def _fill_planes(source: np.ndarray, planes: np.void, levels: np.ndarray, columns: int) -> None:
    """Past the image, the last column is repeated. Chroma is halved in place."""
    height, width, stride, starts = planes["height"], planes["width"], planes["stride"], planes["starts"]
    for y in range(height):
        luma, blue, red = starts[0] + y * stride, starts[1] + y * stride, starts[2] + y * stride
        for start in range(0, width, _PIXELS):
            x = stepped(start, width, _PIXELS)
            _separate(source, 3 * (y * width + x), levels, luma + x, blue + x, red + x)
        for row in luma, blue, red:
            for x in range(row + width, row + columns):
                levels[x] = levels[row + width - 1]
        if planes["down"] > 1 and (y % 2 or y == height - 1):
            for row in blue, red:
                for x in range(0, columns, _PIXELS):
                    _halve(levels, row - y % 2 * stride + x, row + x, row - (y - y // 2) * stride + x // 2)


@cached
def run(work: Work) -> None:
    source, target, height, width = work[:4]
    quality, keeps_chroma = min(max(int(work.weights[0]), 1), 100), work.weights[1] >= 1
    side = 1 if keeps_chroma else 2
    rows, columns = -(-height // 16) * 16, -(-width // 16) * 16
    layouts = np.empty(1, colour.PLANES)
    planes = layouts[0]
    planes["components"], planes["across"], planes["down"], planes["height"], planes["width"] = (
        3,
        side,
        side,
        height,
        width,
    )
    planes["is_narrow"] = width < colour.LEAST_SMOOTH_WIDTH
    levels = np.empty(colour.lay_out(planes, rows, columns), np.uint8)
    _fill_planes(source, planes, levels, columns)

    steps, divisors, block = np.empty(64, np.int16), np.empty(128, i32), np.empty(64, np.int16)
    for component in range(3):
        for down in range(8):
            for across in range(8):
                steps[PLACES[down, across]] = step = STEPS_BY_QUALITY[quality - 1, min(component, 1), down, across]
                set_divisor(divisors, PLACES[down, across], step)
        own_side = side if component else 1
        own_height, own_width, stride = -(-height // own_side), -(-width // own_side), planes["stride"]
        for y in range(own_height, -(-own_height // 8) * 8):
            copy(_row(planes, levels, component, y - 1, columns), _row(planes, levels, component, y, columns))
        for y in range(0, own_height, 8):
            first = planes["starts"][component] + y * stride
            for corner in range(first, first + own_width, 8):
                forward(levels, corner, stride, divisors, block)
                inverse(block, 0, steps, levels, corner, stride)

    pixels = np.empty(3 * height * width + colour.SLACK, np.uint8)
    colour.to_rgb(planes, levels, 0, 0, height, width, pixels)
    copy(pixels, target)
