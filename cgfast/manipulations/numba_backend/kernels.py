"""The primitives on the CPU. Each works on one image of interleaved RGB bytes, in loops that LLVM vectorises."""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32

from cgfast.kernels import cached, copy
from cgfast.manipulations.numba_backend.common import RUN, Scalar, clamp, kernel, tile, to_level
from cgfast.manipulations.numba_backend.gaussian import gaussian
from cgfast.manipulations.numba_backend.lookup import look_up
from cgfast.manipulations.numba_backend.noise import add_noise
from cgfast.manipulations.program import GREY, Primitive
from cgfast.normalization import SCALE, SHIFT


@kernel
def _equalizing_tables(source: np.ndarray, tables: np.ndarray) -> None:
    # Neighbours often share a value, so four pixels count apart and no increment waits for the one before.
    lanes = np.zeros((12, 264), i32)
    for group in range(len(source) // 12):
        for lane in range(12):
            lanes[lane, source[12 * group + lane]] += 1
    for i in range(len(source) // 12 * 12, len(source)):
        lanes[i % 3, source[i]] += 1
    for channel in range(3):
        counts = lanes[channel]
        brightest = 0
        for level in range(256):
            counts[level] += lanes[channel + 3, level] + lanes[channel + 6, level] + lanes[channel + 9, level]
            if counts[level]:
                brightest = level
        step = (len(source) // 3 - counts[brightest]) // 255
        below = step // 2
        for level in range(256):
            tables[channel, level] = min(below // step, 255) if step else level
            below += counts[level]


@kernel
def _grey(r: Scalar, g: Scalar, b: Scalar) -> Scalar:
    return np.floor(f32(r) * f32(GREY[0]) + f32(g) * f32(GREY[1]) + f32(b) * f32(GREY[2]))


@kernel
def _contrast_tables(source: np.ndarray, tables: np.ndarray, factor: Scalar) -> None:
    total = np.int64(0)
    for pixel in range(len(source) // 3):
        total += i32(_grey(source[3 * pixel], source[3 * pixel + 1], source[3 * pixel + 2]))
    offset = (f32(1) - factor) * f32(total / (len(source) // 3))
    for channel in range(3):
        for level in range(256):
            tables[channel, level] = i32(clamp(factor * f32(level) + offset, f32(255)))


@kernel
def _stencil_value(centre: Scalar, edges: Scalar, corners: Scalar, weights: Any) -> Scalar:
    value = f32(centre)
    smooth = np.rint(weights[0] * value + weights[1] * f32(np.uint16(edges)) + weights[2] * f32(np.uint16(corners)))
    return to_level(value + weights[3] * (smooth - value))


@kernel
def _stencil_run(up: np.ndarray, row: np.ndarray, down: np.ndarray, target: np.ndarray, weights: Any) -> None:
    """All but the first and last pixel of `target`; the rows may run on into the next ones."""
    for i in range(len(target) - 6):
        edges = up[i + 3] + down[i + 3] + row[i] + row[i + 6]
        target[i + 3] = _stencil_value(row[i + 3], edges, up[i] + up[i + 6] + down[i] + down[i + 6], weights)


@kernel
def _stencil(source: np.ndarray, target: np.ndarray, height: int, width: int, all_weights: np.ndarray) -> None:
    weights = all_weights[0], all_weights[1], all_weights[2], all_weights[3]
    keep_border = all_weights[4] != 0
    line = 3 * width
    last = (height - 1) * line
    inward_y, inward_x = min(line, last), min(3, line - 3)
    if height > 2:
        _stencil_run(source, source[line:], source[2 * line :], target[line:last], weights)
    for start, mirrored in ((0, inward_y), (last, last - inward_y)):
        if keep_border:
            copy(source[start : start + line], target[start:])
        else:
            _stencil_run(source[mirrored:], source[start:], source[mirrored:], target[start : start + line], weights)
    for y in range(height):
        up, down = -line if y else inward_y, line if y < height - 1 else -inward_y
        for first, side in ((y * line, inward_x), (y * line + line - 3, -inward_x)):
            for i in range(first, first + 3):
                if keep_border:
                    target[i] = source[i]
                else:
                    edges = source[i + up] + source[i + down] + np.uint16(2) * source[i + side]
                    corners = np.uint16(2) * (source[i + up + side] + source[i + down + side])
                    target[i] = _stencil_value(source[i], edges, corners, weights)


@kernel
def _hue_channel(hue: Scalar, centre: float, darkest: Scalar, chroma: Scalar) -> Scalar:
    """A channel is brightest within a sixth of the circle of its own hue, and darkest beyond a third."""
    distance = abs(hue - f32(centre) * chroma)
    distance = min(distance, abs(f32(6) * chroma - distance))
    return np.uint8(i32(darkest + clamp(f32(2) * chroma - distance, chroma) + f32(0.5)))


@kernel
def _colour(source: np.ndarray, target: np.ndarray, weights: np.ndarray) -> None:
    saturation, turn = weights[0], f32(6) * weights[1]
    for pixel in range(len(source) // 3):
        r, g, b = f32(source[3 * pixel]), f32(source[3 * pixel + 1]), f32(source[3 * pixel + 2])
        grey = _grey(r, g, b) * (f32(1) - saturation)
        r = np.floor(clamp(r * saturation + grey, f32(255)))
        g = np.floor(clamp(g * saturation + grey, f32(255)))
        b = np.floor(clamp(b * saturation + grey, f32(255)))
        brightest, darkest = max(r, g, b), min(r, g, b)
        chroma = brightest - darkest
        # The hue in sixths of a circle, times the chroma: no division, so grey needs no special case.
        hue = b - r + f32(2) * chroma if g == brightest else r - g + f32(4) * chroma
        hue = (g - b if r == brightest else hue) + turn * chroma
        target[3 * pixel] = _hue_channel(hue, 0, darkest, chroma)
        target[3 * pixel + 1] = _hue_channel(hue, 2, darkest, chroma)
        target[3 * pixel + 2] = _hue_channel(hue, 4, darkest, chroma)


@kernel
def _normalize(levels: np.ndarray, target: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> None:
    """Write float32, or bfloat16 (rounded to nearest even) when `target` has two bytes a level."""
    for start in range(0, len(levels), RUN):
        run = levels[start : start + RUN]
        if len(target) == 4 * len(levels):
            singles = target[4 * start :].view(f32)
            for i in range(len(run)):
                singles[i] = f32(run[i]) * scale[i] + shift[i]
        else:
            halves = target[2 * start :].view(np.uint16)
            for i in range(len(run)):
                word = f32(f32(run[i]) * scale[i] + shift[i]).view(u32)
                halves[i] = u32(word + u32(0x7FFF) + ((word >> u32(16)) & u32(1))) >> u32(16)


@kernel
def _interleave(planes: np.ndarray, pixels: np.ndarray) -> None:
    count = len(planes) // 3
    r, g, b = planes[:count], planes[count:], planes[2 * count :]
    for i in range(len(r)):
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = r[i], g[i], b[i]


@kernel
def _separate(pixels: np.ndarray, planes: np.ndarray) -> None:
    count = len(planes) // 3
    r, g, b = planes[:count], planes[count:], planes[2 * count :]
    for i in range(len(r)):
        r[i], g[i], b[i] = pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2]


@kernel
def _step(
    source: np.ndarray,
    target: np.ndarray,
    primitive: int,
    tables: np.ndarray,
    weights: np.ndarray,
    noise_key: int,
    height: int,
    width: int,
) -> None:
    if primitive == Primitive.STENCIL.value:
        _stencil(source, target, height, width, weights)
    elif primitive == Primitive.COLOUR.value:
        _colour(source, target, weights)
    elif primitive == Primitive.NOISE.value:
        add_noise(source, target, weights, noise_key)
    elif primitive == Primitive.GAUSSIAN.value:
        gaussian(source, target, height, width, weights[0], int(weights[1]))
    else:
        if primitive == Primitive.EQUALIZE.value:
            _equalizing_tables(source, tables)
        elif primitive == Primitive.CONTRAST.value:
            _contrast_tables(source, tables, weights[0])
        look_up(source, target, tables)


@cached
def manipulate(
    sources: np.ndarray,
    targets: np.ndarray,
    primitives: np.ndarray,
    tables: np.ndarray,
    weights: np.ndarray,
    noise_keys: np.ndarray,
    height: int,
    width: int,
    channels_last: bool,
    start: int,
    stop: int,
) -> None:
    """Samples `start` to `stop`. Both batches are rows of bytes; wider target rows ask for normalised floats."""
    size = sources.shape[1]
    plane, item = size // 3, targets.shape[1] // size
    # An image goes through all its steps in these two, which fit in the core's own cache.
    spare, other = np.empty(size, np.uint8), np.empty(size, np.uint8)
    scale, shift = tile(SCALE), tile(SHIFT)
    writes_levels = channels_last and item == 1
    for n in range(start, stop):
        levels = sources[n]
        if not channels_last:
            _interleave(levels, spare)
            levels, spare, other = spare, other, spare

        last = -1
        for step in range(primitives.shape[1]):
            if primitives[n, step] != Primitive.COPY.value:
                last = step
        for step in range(last + 1):
            if primitives[n, step] != Primitive.COPY.value:
                target = targets[n] if writes_levels and step == last else spare
                _step(
                    levels, target, primitives[n, step], tables[n, step], weights[n, step], noise_keys[n, step],
                    height, width,
                )  # fmt: skip
                levels, spare, other = target, other, spare

        if writes_levels and last < 0:
            copy(levels, targets[n])
        elif channels_last and item > 1:
            _normalize(levels, targets[n], scale, shift)
        elif not channels_last:
            _separate(levels, targets[n] if item == 1 else spare)
            for c in range(3 if item > 1 else 0):
                out = targets[n, c * plane * item : (c + 1) * plane * item]
                _normalize(spare[c * plane : (c + 1) * plane], out, np.full(RUN, scale[c]), np.full(RUN, shift[c]))
