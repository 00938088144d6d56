"""The primitives on the CPU. Each works on one image of interleaved RGB bytes, in loops that LLVM vectorises.

Numba widens integers and floats to 64 bits unless told otherwise; the casts keep the vector lanes narrow.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32

from cgfast.manipulations.numba_lookup import look_up
from cgfast.manipulations.program import GREY, Primitive
from cgfast.normalization import SCALE, SHIFT

Scalar = Any
kernel = njit(nogil=True, fastmath={"contract", "nnan", "ninf", "nsz"}, error_model="numpy")

RUN = 768  # a whole number of pixels and of vectors


@kernel
def _clamp(value: Scalar, high: Scalar) -> Scalar:
    return min(max(value, f32(0)), high)


@kernel
def _level(value: Scalar) -> Scalar:
    return np.uint8(i32(_clamp(value, f32(255)) + f32(0.5)))


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def _tile(values: Any) -> np.ndarray:
    out = np.empty(RUN, f32)
    for i in range(RUN):
        out[i] = values[i % 3]
    return out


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
def _stencil_value(centre: Scalar, edges: Scalar, corners: Scalar, weights: Any) -> Scalar:
    value = f32(centre)
    smooth = np.rint(weights[0] * value + weights[1] * f32(np.uint16(edges)) + weights[2] * f32(np.uint16(corners)))
    return _level(value + weights[3] * (smooth - value))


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
            _copy(source[start : start + line], target[start:])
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
    return np.uint8(i32(darkest + _clamp(f32(2) * chroma - distance, chroma) + f32(0.5)))


@kernel
def _colour(source: np.ndarray, target: np.ndarray, weights: np.ndarray) -> None:
    saturation, turn = weights[0], f32(6) * weights[1]
    for pixel in range(len(source) // 3):
        r, g, b = f32(source[3 * pixel]), f32(source[3 * pixel + 1]), f32(source[3 * pixel + 2])
        grey = np.floor(r * f32(GREY[0]) + g * f32(GREY[1]) + b * f32(GREY[2])) * (f32(1) - saturation)
        r = np.floor(_clamp(r * saturation + grey, f32(255)))
        g = np.floor(_clamp(g * saturation + grey, f32(255)))
        b = np.floor(_clamp(b * saturation + grey, f32(255)))
        brightest, darkest = max(r, g, b), min(r, g, b)
        chroma = brightest - darkest
        # The hue in sixths of a circle, times the chroma: no division, so grey needs no special case.
        hue = b - r + f32(2) * chroma if g == brightest else r - g + f32(4) * chroma
        hue = (g - b if r == brightest else hue) + turn * chroma
        target[3 * pixel] = _hue_channel(hue, 0, darkest, chroma)
        target[3 * pixel + 1] = _hue_channel(hue, 2, darkest, chroma)
        target[3 * pixel + 2] = _hue_channel(hue, 4, darkest, chroma)


@kernel
def _uniform_pair(counter: Scalar, key_low: Scalar, key_high: Scalar) -> tuple[Scalar, Scalar]:
    """From a keyed 32-bit hash: 20 bits between 0 and 1, and 12 bits between -pi/2 and pi/2."""
    x = u32(u32(counter * u32(0x9E3779B9)) + key_low)
    x = u32(u32(x ^ (x >> u32(16))) * u32(0x21F0AAAD))
    x = u32(u32(x ^ (x >> u32(15)) ^ key_high) * u32(0x735A2D97))
    x = u32(x ^ (x >> u32(15)))
    return (f32(i32(x >> u32(12))) + f32(0.5)) * f32(2.0**-20), (f32(i32(x & u32(0xFFF))) - f32(2047.5)) * f32(
        math.pi / 4096
    )


@kernel
def _radius(uniform: Scalar) -> Scalar:
    """Box-Muller's sqrt(-2 log u). With u = 2**exponent * m and m near 1, log m = 2 atanh((m - 1) / (m + 1))."""
    u = f32(uniform).view(i32)
    exponent = i32(i32(u - i32(0x3F3504F3)) >> i32(23))
    m = i32(u - i32(exponent << i32(23))).view(f32)
    s = (m - f32(1)) / (m + f32(1))
    log = f32(exponent) * f32(math.log(2)) + s * (f32(2) + s * s * (f32(2 / 3) + s * s * f32(2 / 5)))
    return np.sqrt(f32(-2) * log)


@kernel
def _direction(half: Scalar) -> tuple[Scalar, Scalar]:
    """The cosine and sine of twice the angle, by series, which vectorise where library calls do not."""
    h = half * half
    sin = half * (f32(1) + h * (f32(-1 / 6) + h * (f32(1 / 120) + h * f32(-1 / 5040))))
    cos = f32(1) + h * (f32(-1 / 2) + h * (f32(1 / 24) + h * (f32(-1 / 720) + h * f32(1 / 40320))))
    return cos * cos - sin * sin, f32(2) * sin * cos


@kernel
def _noise(source: np.ndarray, target: np.ndarray, weights: np.ndarray, key: int) -> None:
    deviations = _tile(weights)
    radii, angles = np.empty(RUN, f32), np.empty(RUN, f32)
    noise = np.empty(2 * RUN, f32)
    key_low, key_high = u32(key), u32(key >> 32)
    for start in range(0, len(source), 2 * RUN):
        # Short loops: in one long chain of dependent steps, few vectors would be in flight at once.
        for i in range(RUN):
            radii[i], angles[i] = _uniform_pair(u32(u32(start) + u32(i)), key_low, key_high)
        for i in range(RUN):
            radii[i] = _radius(radii[i]) * deviations[i]
        for i in range(RUN):
            cos, sin = _direction(angles[i])
            noise[i], noise[RUN + i] = radii[i] * cos, radii[i] * sin
        levels, out = source[start : start + 2 * RUN], target[start:]
        for i in range(len(levels)):
            out[i] = _level(f32(levels[i]) + noise[i])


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


@njit(nogil=True, cache=True)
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
    before, after = np.empty(size, np.uint8), np.empty(size, np.uint8)  # an image fits in the core's own cache
    scale, shift = _tile(SCALE), _tile(SHIFT)
    for n in range(start, stop):
        source = sources[n] if channels_last else before
        target = targets[n] if channels_last and item == 1 else after
        if not channels_last:
            _interleave(sources[n], source)

        if primitives[n] == Primitive.EQUALIZE.value:
            _equalizing_tables(source, tables[n])
        if primitives[n] == Primitive.COPY.value:
            _copy(source, target)
        elif primitives[n] == Primitive.STENCIL.value:
            _stencil(source, target, height, width, weights[n])
        elif primitives[n] == Primitive.COLOUR.value:
            _colour(source, target, weights[n])
        elif primitives[n] == Primitive.NOISE.value:
            _noise(source, target, weights[n], noise_keys[n])
        else:
            look_up(source, target, tables[n])

        if channels_last and item > 1:
            _normalize(target, targets[n], scale, shift)
        elif not channels_last:
            _separate(target, targets[n] if item == 1 else before)
            for c in range(3 if item > 1 else 0):
                out = targets[n, c * plane * item : (c + 1) * plane * item]
                _normalize(before[c * plane : (c + 1) * plane], out, np.full(RUN, scale[c]), np.full(RUN, shift[c]))
