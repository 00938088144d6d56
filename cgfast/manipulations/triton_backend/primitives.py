"""The primitives that one thread can do for its quad."""

import math

import triton
import triton.language as tl

from cgfast.manipulations.program import GREY
from cgfast.manipulations.triton_backend.quads import Quad, load_pixel, load_quad, pack, split

_GREY_R, _GREY_G, _GREY_B = map(tl.constexpr, GREY)
_PI, _LOG_2 = tl.constexpr(math.pi), tl.constexpr(math.log(2))


@triton.jit
def clamp(value: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0.0), high)


@triton.jit
def _to_level(value: tl.tensor) -> tl.tensor:
    return (tl.minimum(tl.maximum(value, 0.0), 255.0) + 0.5).to(tl.uint32)


@triton.jit
def _level(word: tl.tensor, i: tl.constexpr) -> tl.tensor:
    return ((word >> 8 * i) & 255).to(tl.float32)


@triton.jit
def grey(r: tl.tensor, g: tl.tensor, b: tl.tensor, i: tl.constexpr) -> tl.tensor:
    """Of pixel `i` of a quad."""
    return tl.floor(_level(r, i) * _GREY_R + _level(g, i) * _GREY_G + _level(b, i) * _GREY_B)


@triton.jit
def look_up(word: tl.tensor, table: tl.tensor) -> tl.tensor:
    a, b, c, d = split(word)
    a, b, c, d = tl.load(table + a), tl.load(table + b), tl.load(table + c), tl.load(table + d)
    return pack(a.to(tl.uint32), b.to(tl.uint32), c.to(tl.uint32), d.to(tl.uint32))


@triton.jit
def _hue_channel(hue: tl.tensor, darkest: tl.tensor, chroma: tl.tensor) -> tl.tensor:
    """`hue` is counted from the channel's own, which is brightest within a sixth of the circle of it."""
    distance = tl.minimum(tl.abs(hue), tl.abs(6 * chroma - tl.abs(hue)))
    return (darkest + clamp(2 * chroma - distance, chroma) + 0.5).to(tl.uint32)


@triton.jit
def colour(reds: tl.tensor, greens: tl.tensor, blues: tl.tensor, weights: tl.tensor) -> "Quad":
    saturation, turn = tl.load(weights), 6 * tl.load(weights + 1)
    new_r, new_g, new_b = reds & 0, greens & 0, blues & 0
    for i in tl.static_range(4):
        offset = grey(reds, greens, blues, i) * (1 - saturation)
        r = tl.floor(clamp(_level(reds, i) * saturation + offset, 255.0))
        g = tl.floor(clamp(_level(greens, i) * saturation + offset, 255.0))
        b = tl.floor(clamp(_level(blues, i) * saturation + offset, 255.0))
        brightest, darkest = tl.maximum(tl.maximum(r, g), b), tl.minimum(tl.minimum(r, g), b)
        chroma = brightest - darkest
        # The hue in sixths of a circle, times the chroma: no division, so grey needs no special case.
        hue = tl.where(r == brightest, g - b, tl.where(g == brightest, b - r + 2 * chroma, r - g + 4 * chroma))
        hue += turn * chroma
        new_r |= _hue_channel(hue, darkest, chroma) << 8 * i
        new_g |= _hue_channel(hue - 2 * chroma, darkest, chroma) << 8 * i
        new_b |= _hue_channel(hue - 4 * chroma, darkest, chroma) << 8 * i
    return new_r, new_g, new_b


@triton.jit
def _normal_pair(for_radius: tl.tensor, for_angle: tl.tensor, deviation: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Box-Muller. The sine is a series, as the library's keeps an array in local memory for huge angles."""
    uniform = ((for_radius >> 9).to(tl.float32) + 0.5) * 2.0**-23
    radius = deviation * tl.sqrt(tl.log2(uniform) * _LOG_2 * -2)
    angle = (((for_angle >> 9).to(tl.float32) + 0.5) * 2.0**-23 - 0.5) * _PI
    square = angle * angle
    sine = angle * (1 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * (1 / 362880)))))
    cosine = tl.sqrt(tl.maximum(1 - sine * sine, 0.0))
    return radius * sine, tl.where((for_angle & 1) == 0, radius, -radius) * cosine


@triton.jit
def add_noise(word: tl.tensor, deviation: tl.tensor, key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    first, second, third, fourth = tl.randint4x(key, counter, n_rounds=7)
    a, b = _normal_pair(first, second, deviation)
    c, d = _normal_pair(third, fourth, deviation)
    a, b, c, d = a + _level(word, 0), b + _level(word, 1), c + _level(word, 2), d + _level(word, 3)
    return pack(_to_level(a), _to_level(b), _to_level(c), _to_level(d))


@triton.jit
def _six(left: tl.tensor, word: tl.tensor, right: tl.tensor) -> tl.tensor:
    """A word's levels between their neighbours, in ten bits each: rows add in one go, and take few registers."""
    a, b, c, d = split(word)
    low, high = left | (a << 10) | (b << 20), c | (d << 10) | (right << 20)
    return low.to(tl.uint64) | (high.to(tl.uint64) << 32)


@triton.jit
def _columns(six: tl.tensor) -> "tuple[tl.tensor, ...]":
    low, high = six.to(tl.uint32), (six >> 32).to(tl.uint32)
    return low & 1023, (low >> 10) & 1023, low >> 20, high & 1023, (high >> 10) & 1023, high >> 20


@triton.jit
def _load_sixes(
    image: tl.tensor,
    pixel: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels_last: tl.constexpr,
    in_words: tl.constexpr,
) -> "Quad":
    before = pixel + tl.where(x > 0, -1, tl.minimum(width - 1, 1))
    after = pixel + tl.where(x + 4 < width, 4, tl.maximum(width - 2, 0) - x)
    left_r, left_g, left_b = load_pixel(image, before, inside, height * width, channels_last)
    right_r, right_g, right_b = load_pixel(image, after, inside, height * width, channels_last)
    r, g, b = load_quad(image, pixel, x, inside, height, width, channels_last, in_words)
    return _six(left_r, r, right_r), _six(left_g, g, right_g), _six(left_b, b, right_b)


@triton.jit
def _stencil_channel(row: tl.tensor, others: tl.tensor, kept: tl.tensor, weights: tl.tensor) -> tl.tensor:
    """From the quad's own six, and the sum of those above and below. `kept` has a bit for each unchanged pixel."""
    centre, edge, corner, amount = tl.load(weights), tl.load(weights + 1), tl.load(weights + 2), tl.load(weights + 3)
    middles, pairs = _columns(row), _columns(others)
    out = tl.zeros(row.shape, tl.uint32)
    for i in tl.static_range(4):
        value = middles[i + 1].to(tl.float32)
        edges = (middles[i] + middles[i + 2] + pairs[i + 1]).to(tl.float32)
        corners = (pairs[i] + pairs[i + 2]).to(tl.float32)
        smooth = tl.floor(centre * value + edge * edges + corner * corners + 0.5)
        out |= _to_level(value + tl.where(((kept >> i) & 1) != 0, 0.0, amount) * (smooth - value)) << 8 * i
    return out


@triton.jit
def stencil(
    weights: tl.tensor,
    image: tl.tensor,
    pixel: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels_last: tl.constexpr,
    in_words: tl.constexpr,
) -> "Quad":
    along = tl.where(height > 1, width, 0)
    at_top, at_bottom = pixel < width, pixel >= (height - 1) * width
    up, down = tl.where(at_top, along, -along), tl.where(at_bottom, -along, along)
    r = tl.zeros(pixel.shape, tl.uint64)
    g, b, all_r, all_g, all_b = r, r, r, r, r
    # The quad's own row comes last, and stays. Three calls in place of this loop take up to 80 registers.
    for turn in tl.range(3, loop_unroll_factor=1):
        offset = tl.where(turn == 0, up, tl.where(turn == 1, down, 0))
        r, g, b = _load_sixes(image, pixel + offset, x, inside, height, width, channels_last, in_words)
        all_r, all_g, all_b = all_r + r, all_g + g, all_b + b

    border = tl.where(x == 0, 1, 0) | tl.where(x + 4 < width, 0, 1 << ((width - 1) & 3))
    kept = tl.where(tl.load(weights + 4) != 0, tl.where(at_top | at_bottom, 15, border), 0)
    return (
        _stencil_channel(r, all_r - r, kept, weights),
        _stencil_channel(g, all_g - g, kept, weights),
        _stencil_channel(b, all_b - b, kept, weights),
    )
