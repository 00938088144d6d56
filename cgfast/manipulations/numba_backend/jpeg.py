"""What libjpeg makes of an image that it compresses and decodes again. The lossless entropy coding is left out."""

import numpy as np
from numpy import int32 as i32

from cgfast.data.jpeg import colour
from cgfast.data.jpeg.dct import PLACES, forward, inverse, set_divisor
from cgfast.data.jpeg.quality import STEPS_BY_QUALITY
from cgfast.kernels import cached, copy
from cgfast.manipulations.numba_backend.common import Work, kernel


@kernel
def _fill_row(row: np.ndarray, width: int) -> None:
    """Past the image, the last column is repeated."""
    for x in range(width, len(row)):
        row[x] = row[width - 1]


@kernel
def _from_rgb(pixels: np.ndarray, luma: np.ndarray, blue: np.ndarray, red: np.ndarray) -> None:
    middle = i32((128 << 16) + 32767)
    for x in range(len(pixels) // 3):
        r, g, b = i32(pixels[3 * x]), i32(pixels[3 * x + 1]), i32(pixels[3 * x + 2])
        luma[x] = i32(19595 * r + 38470 * g + 7471 * b + 32768) >> 16
        blue[x] = i32(32768 * b - 11059 * r - 21709 * g + middle) >> 16
        red[x] = i32(32768 * r - 27439 * g - 5329 * b + middle) >> 16
    _fill_row(luma, len(pixels) // 3)
    _fill_row(blue, len(pixels) // 3)
    _fill_row(red, len(pixels) // 3)


@kernel
def _halve(upper: np.ndarray, lower: np.ndarray, out: np.ndarray) -> None:
    """Means of 2 x 2. Halves are rounded down and up in turn."""
    for x in range(len(upper) // 2):
        total = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
        out[x] = np.uint16(total + np.uint16(1 + (x & 1))) >> 2


@kernel
def _row(planes: np.void, levels: np.ndarray, component: int, y: int, columns: int) -> np.ndarray:
    start = planes["starts"][component] + y * planes["stride"]
    return levels[start : start + columns]


@kernel
def _fill_planes(source: np.ndarray, planes: np.void, levels: np.ndarray, columns: int, spare: np.ndarray) -> None:
    height, line, halved = planes["height"], 3 * planes["width"], planes["down"] - 1
    for y in range(height):
        blue, red = _row(planes, levels, 1, y, columns), _row(planes, levels, 2, y, columns)
        if halved:
            blue, red = spare[y % 2, 0], spare[y % 2, 1]
        _from_rgb(source[y * line : (y + 1) * line], _row(planes, levels, 0, y, columns), blue, red)
        for chroma in range(2 if halved and (y % 2 or y == height - 1) else 0):
            _halve(spare[0, chroma], spare[y % 2, chroma], _row(planes, levels, 1 + chroma, y // 2, columns))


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
    _fill_planes(source, planes, levels, columns, np.empty((2, 2, columns), np.uint8))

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
