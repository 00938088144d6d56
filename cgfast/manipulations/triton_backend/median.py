"""The median filter. A thread holds a square of levels, and finds their median a bit at a time, by counting."""

import torch
import triton
import triton.language as tl

from cgfast.manipulations.program import WEIGHTS, Primitive, Program
from cgfast.manipulations.triton_backend.quads import Layout

WARPS = 8
VALUES = 32 * WARPS  # one a thread

_MEDIAN, _WEIGHTS = tl.constexpr(int(Primitive.MEDIAN)), tl.constexpr(WEIGHTS)


@triton.jit
def _median_of(
    plane: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.constexpr,
    size: tl.constexpr,
) -> tl.tensor:
    """Three levels share a word, in ten bits each, so that one subtraction compares them all."""
    words, word = (), 0
    for i in tl.static_range(size * size):
        row = tl.minimum(tl.maximum(y + i // size - size // 2, 0), height - 1)
        column = tl.minimum(tl.maximum(x + i % size - size // 2, 0), width - 1)
        word += (tl.load(plane + channels * (row * width + column)).to(tl.int32) + 256) << 10 * (i % 3)
        if i % 3 == 2 or i == size * size - 1:
            words, word = words + (word + (0 if i % 3 == 2 else 0x10040000),), 0  # noqa: RUF005 (Triton has no stars)
    found = tl.zeros(x.shape, tl.int32)
    for bit in tl.range(7, -1, -1, loop_unroll_factor=1):
        trial, counts = found | (1 << bit), tl.zeros(x.shape, tl.int32)
        for i in tl.static_range((size * size + 2) // 3):
            counts += ((words[i] - trial * 0x100401) >> 8) & 0x100401
        found = tl.where((counts + (counts >> 10) + (counts >> 20)) & 1023 > size * size // 2, trial, found)
    return found


@triton.jit(do_not_specialize=["step", "height", "width"])
def median(
    images: tl.tensor,
    out: tl.tensor,
    primitives: tl.tensor,
    weights: tl.tensor,
    step: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels: tl.constexpr,
    all_steps: tl.constexpr,
    values: tl.constexpr,
) -> None:
    """A sample is one plane of pixels with 3 `channels`, or three planes with 1."""
    count = channels * height * width
    programs = (count - 1) // values + 1
    plane = (tl.program_id(0) // programs).to(tl.int64)
    row = plane // (3 // channels) * all_steps + step
    if tl.load(primitives + row) == _MEDIAN:
        place = tl.program_id(0) % programs * values + tl.arange(0, values)
        y, x = place // channels // width, place // channels % width
        first, size = images + plane * count + place % channels, tl.load(weights + row * _WEIGHTS)
        if size < 4:
            found = _median_of(first, y, x, height, width, channels, 3)
        elif size < 6:
            found = _median_of(first, y, x, height, width, channels, 5)
        else:
            found = _median_of(first, y, x, height, width, channels, 7)
        tl.store(out + plane * count + place, found.to(tl.uint8), place < count)


def write_medians(images: torch.Tensor, out: torch.Tensor, layout: Layout, program: Program, step: int) -> None:
    channels = layout.channels
    programs = len(images) * 3 // channels * -(-channels * layout.height * layout.width // VALUES)
    median[(programs,)](
        images,
        out,
        program.primitives,
        program.weights,
        step,
        *layout[:2],
        channels,
        all_steps=len(program.kinds),
        values=VALUES,
        num_warps=WARPS,
    )
