"""The primitives on CUDA: one pass that reads uint8 and writes the result, normalised and cast if asked.

A program handles a block of one image's elements in memory order, so loads and stores coalesce in both layouts,
and the branch on the primitive is the same for all its threads.
"""

from contextlib import nullcontext

import torch
import triton
import triton.language as tl

from cgfast.errors import CgfastError
from cgfast.manipulations.program import GREY, WEIGHTS, Primitive, Program
from cgfast.normalization import SCALE, SHIFT

ELEMENTS_PER_BLOCK = 1024
PIXELS_PER_COUNT = 2048

_TABLE = tl.constexpr(int(Primitive.TABLE))
_EQUALIZE = tl.constexpr(int(Primitive.EQUALIZE))
_STENCIL = tl.constexpr(int(Primitive.STENCIL))
_COLOUR = tl.constexpr(int(Primitive.COLOUR))
_WEIGHTS = tl.constexpr(WEIGHTS)
_GREY_R, _GREY_G, _GREY_B = map(tl.constexpr, GREY)
_SCALE_R, _SCALE_G, _SCALE_B = map(tl.constexpr, SCALE)
_SHIFT_R, _SHIFT_G, _SHIFT_B = map(tl.constexpr, SHIFT)


@triton.jit
def _clamp(value: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0.0), high)


@triton.jit
def _load(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, other=0).to(tl.float32)


@triton.jit
def _by_channel(channel: tl.tensor, red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tensor:
    return tl.where(channel == 0, red, tl.where(channel == 1, green, blue))


@triton.jit
def _stencil(
    at: tl.tensor,
    inside: tl.tensor,
    value: tl.tensor,
    pixel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    step: tl.tensor,
    weights: tl.tensor,
) -> tl.tensor:
    y = pixel // width
    x = pixel - y * width
    across, along = tl.where(width > 1, step, 0), tl.where(height > 1, step * width, 0)
    left, right = tl.where(x > 0, -across, across), tl.where(x < width - 1, across, -across)
    up, down = at + tl.where(y > 0, -along, along), at + tl.where(y < height - 1, along, -along)
    edges = _load(up, inside) + _load(down, inside) + _load(at + left, inside) + _load(at + right, inside)
    corners = _load(up + left, inside) + _load(up + right, inside)
    corners += _load(down + left, inside) + _load(down + right, inside)
    smooth = tl.floor(tl.load(weights) * value + tl.load(weights + 1) * edges + tl.load(weights + 2) * corners + 0.5)
    border = (x == 0) | (y == 0) | (x == width - 1) | (y == height - 1)
    amount = tl.load(weights + 3) * tl.where(border, 1 - tl.load(weights + 4), 1.0)
    return value + amount * (smooth - value)


@triton.jit
def _colour(red: tl.tensor, inside: tl.tensor, channel: tl.tensor, step: tl.tensor, weights: tl.tensor) -> tl.tensor:
    saturation = tl.load(weights)
    r, g, b = _load(red, inside), _load(red + step, inside), _load(red + 2 * step, inside)
    grey = tl.floor(r * _GREY_R + g * _GREY_G + b * _GREY_B) * (1 - saturation)
    r = tl.floor(_clamp(r * saturation + grey, 255.0))
    g = tl.floor(_clamp(g * saturation + grey, 255.0))
    b = tl.floor(_clamp(b * saturation + grey, 255.0))
    brightest, darkest = tl.maximum(tl.maximum(r, g), b), tl.minimum(tl.minimum(r, g), b)
    chroma = brightest - darkest
    # The hue in sixths of a circle, times the chroma; then its distance round the circle from this channel's own.
    hue = tl.where(r == brightest, g - b, tl.where(g == brightest, b - r + 2 * chroma, r - g + 4 * chroma))
    distance = tl.abs(hue + (6 * tl.load(weights + 1) - 2 * channel) * chroma)
    distance = tl.minimum(distance, tl.abs(6 * chroma - distance))
    return darkest + _clamp(2 * chroma - distance, chroma)


@triton.jit(do_not_specialize=["pixels"])
def equalizing_tables(
    images: tl.tensor,
    primitives: tl.tensor,
    tables: tl.tensor,
    pixels: tl.int32,
    channels_last: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program a channel of a sample; those of other primitives end at once."""
    sample, channel = tl.program_id(0).to(tl.int64), tl.program_id(1)
    if tl.load(primitives + sample) == _EQUALIZE:
        first = images + sample * 3 * pixels + (channel if channels_last else channel * pixels)
        levels = tl.arange(0, 256)
        counts = tl.zeros((256,), tl.int32)
        counted = 0
        while counted < pixels:
            pixel = counted + tl.arange(0, block)
            values = tl.load(first + (3 * pixel if channels_last else pixel), pixel < pixels, other=0)
            counts += tl.histogram(values.to(tl.int32), 256)
            counted += block
        counts -= tl.where(levels == 0, counted - pixels, 0)  # the last block's padding was counted as black
        brightest = tl.max(tl.where(counts > 0, levels, 0), 0)
        step = tl.sum(tl.where(levels < brightest, counts, 0), 0) // 255
        table = tl.minimum((tl.cumsum(counts, 0) - counts + step // 2) // tl.maximum(step, 1), 255)
        tl.store(tables + (sample * 3 + channel) * 256 + levels, tl.where(step > 0, table, levels).to(tl.uint8))


@triton.jit(do_not_specialize=["height", "width"])
def manipulate(
    images: tl.tensor,
    out: tl.tensor,
    primitives: tl.tensor,
    tables: tl.tensor,
    weights: tl.tensor,
    noise_keys: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    elements: tl.int32,
    channels_last: tl.constexpr,
    normalize: tl.constexpr,
    block: tl.constexpr,
) -> None:
    blocks = tl.cdiv(elements, block)
    sample = (tl.program_id(0) // blocks).to(tl.int64)
    element = tl.program_id(0) % blocks * block + tl.arange(0, block)
    inside = element < elements
    pixels = elements // 3
    if channels_last:
        pixel = element // 3
        channel = element - 3 * pixel
    else:
        channel = (element >= pixels).to(tl.int32) + (element >= 2 * pixels).to(tl.int32)
        pixel = element - channel * pixels
    pixel_step = 3 if channels_last else 1
    channel_step = 1 if channels_last else pixels

    at = images + sample * elements + element
    own = weights + sample * _WEIGHTS
    level = tl.load(at, inside, other=0)
    value = level.to(tl.float32)
    primitive = tl.load(primitives + sample)
    if (primitive == _TABLE) | (primitive == _EQUALIZE):
        value = tl.load(tables + sample * 768 + (channel * 256 + level.to(tl.int32))).to(tl.float32)
    elif primitive >= _STENCIL:
        if primitive == _STENCIL:
            value = _stencil(at, inside, value, pixel, height, width, pixel_step, own)
        elif primitive == _COLOUR:
            value = _colour(at - channel * channel_step, inside, channel, channel_step, own)
        else:
            normal = tl.randn(tl.load(noise_keys + sample), 3 * pixel + channel, n_rounds=7)
            value += normal * _by_channel(channel, tl.load(own), tl.load(own + 1), tl.load(own + 2))
        value = tl.floor(_clamp(value, 255.0) + 0.5)

    if normalize:
        value *= _by_channel(channel, _SCALE_R, _SCALE_G, _SCALE_B)
        value += _by_channel(channel, _SHIFT_R, _SHIFT_G, _SHIFT_B)
    tl.store(out + sample * elements + element, value.to(out.dtype.element_ty), inside)


def run(images: torch.Tensor, program: Program, channels_last: bool, dtype: torch.dtype) -> torch.Tensor:
    if not images.is_cuda and not triton.knobs.runtime.interpret:
        raise CgfastError(f"the triton back end needs CUDA (or TRITON_INTERPRET=1); the images are on {images.device}")
    count, _, height, width = images.shape
    elements = 3 * height * width
    primitives, tables, weights, noise_keys = (torch.as_tensor(part).contiguous() for part in program)
    out = torch.empty_like(images, dtype=dtype)
    with torch.cuda.device(images.device) if images.is_cuda else nullcontext():
        equalizing_tables[count, 3](
            images, primitives, tables, height * width, channels_last, PIXELS_PER_COUNT, num_warps=8
        )
        manipulate[(count * triton.cdiv(elements, ELEMENTS_PER_BLOCK),)](
            *(images, out, primitives, tables, weights, noise_keys),
            *(height, width, elements, channels_last, dtype != torch.uint8, ELEMENTS_PER_BLOCK),
        )
    return out
