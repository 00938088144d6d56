"""Tables that are made from a whole image. The programs of samples that need none end at once."""

import torch
import triton
import triton.language as tl

from cgfast.manipulations.program import WEIGHTS, Primitive, Program
from cgfast.manipulations.triton_backend.primitives import clamp, grey
from cgfast.manipulations.triton_backend.quads import Layout, first_pixel, load_quad

# Few samples need a table, so a program is large: how long it takes is how long the pass after it waits.
WARPS = 16
PIXELS_PER_ROUND = 4096

_EQUALIZE = tl.constexpr(int(Primitive.EQUALIZE))
_CONTRAST = tl.constexpr(int(Primitive.CONTRAST))
_WEIGHTS = tl.constexpr(WEIGHTS)


@triton.jit(do_not_specialize=["step", "pixels"])
def equalizing_tables(
    images: tl.tensor,
    primitives: tl.tensor,
    tables: tl.tensor,
    step: tl.int32,
    pixels: tl.int32,
    channels_last: tl.constexpr,
    all_steps: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program a channel of a sample."""
    sample, channel = tl.program_id(0).to(tl.int64), tl.program_id(1)
    row = sample * all_steps + step
    if tl.load(primitives + row) == _EQUALIZE:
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
        per_level = tl.sum(tl.where(levels < brightest, counts, 0), 0) // 255
        table = tl.minimum((tl.cumsum(counts, 0) - counts + per_level // 2) // tl.maximum(per_level, 1), 255)
        tl.store(tables + (row * 3 + channel) * 256 + levels, tl.where(per_level > 0, table, levels).to(tl.uint8))


@triton.jit(do_not_specialize=["step", "height", "width"])
def contrast_tables(
    images: tl.tensor,
    primitives: tl.tensor,
    tables: tl.tensor,
    weights: tl.tensor,
    step: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels_last: tl.constexpr,
    in_words: tl.constexpr,
    all_steps: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program a sample."""
    sample = tl.program_id(0).to(tl.int64)
    row = sample * all_steps + step
    if tl.load(primitives + row) == _CONTRAST:
        image, quads = images + sample * (3 * height * width), height * ((width + 3) >> 2)
        sums = tl.zeros((block,), tl.int32)
        counted = 0
        while counted < quads:
            quad = counted + tl.arange(0, block)
            pixel, x = first_pixel(quad, width, in_words)
            r, g, b = load_quad(image, pixel, x, quad < quads, height, width, channels_last, in_words)
            for i in tl.static_range(4):
                sums += tl.where(x + i < width, grey(r, g, b, i).to(tl.int32), 0)
            counted += block
        mean = tl.sum(sums.to(tl.int64), 0).to(tl.float64) / (height * width).to(tl.float64)
        factor, levels = tl.load(weights + row * _WEIGHTS), tl.arange(0, 256)
        table = clamp(factor * levels.to(tl.float32) + (1 - factor) * mean.to(tl.float32), 255.0).to(tl.uint8)
        for channel in tl.static_range(3):
            tl.store(tables + (row * 3 + channel) * 256 + levels, table)


def make_tables(images: torch.Tensor, layout: Layout, program: Program, step: int) -> None:
    """Fill in those tables of a step that depend on the images."""
    operands = images, program.primitives, program.tables
    options = {"all_steps": len(program.kinds), "num_warps": WARPS}
    if Primitive.EQUALIZE in program.kinds[step]:
        pixels = layout.height * layout.width
        equalizing_tables[len(images), 3](
            *operands, step, pixels, layout.channels_last, block=PIXELS_PER_ROUND, **options
        )
    if Primitive.CONTRAST in program.kinds[step]:
        contrast_tables[(len(images),)](
            *operands, program.weights, step, *layout, block=PIXELS_PER_ROUND // 4, **options
        )
