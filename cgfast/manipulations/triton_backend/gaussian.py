"""Gaussian blur in one launch. A program owns whole rows: it blurs them down the columns, and then along themselves."""

import torch
import triton
import triton.language as tl

from cgfast.manipulations.program import MOST_RADIUS, WEIGHTS, Primitive, Program
from cgfast.manipulations.triton_backend.quads import Layout

WARPS = 8
TILE_ROWS, TILE_VALUES = 8, 256

_GAUSSIAN = tl.constexpr(int(Primitive.GAUSSIAN))
_WEIGHTS, _MOST_RADIUS = tl.constexpr(WEIGHTS), tl.constexpr(MOST_RADIUS)


@triton.jit
def _blur_along(
    lines: tl.tensor,
    position: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    inside: tl.tensor,
    sigma: tl.tensor,
    radius: tl.tensor,
) -> tl.tensor:
    """The weighted mean around each `position` in `lines`, which are mirrored at both ends."""
    sums, total = tl.zeros(inside.shape, tl.float32), 0.0
    distance = -radius
    while distance <= radius:
        weight = tl.exp(-0.5 * (distance * distance).to(tl.float32) / (sigma * sigma))
        # Mirroring repeats itself, so any distance does what one below the length does.
        period = tl.maximum(2 * length - 2, 1)
        nearer = (distance + radius * period + length - 1) % period - (length - 1)
        mirrored = length - 1 - tl.abs(length - 1 - tl.abs(position + nearer))
        sums += weight * tl.load(lines + mirrored * stride, inside, 0).to(tl.float32)
        total += weight
        distance += 1
    return sums * (1 / total)


@triton.jit(do_not_specialize=["step", "height", "width"])
def gaussian(
    images: tl.tensor,
    halfway: tl.tensor,
    out: tl.tensor,
    primitives: tl.tensor,
    weights: tl.tensor,
    step: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels: tl.constexpr,
    all_steps: tl.constexpr,
    rows: tl.constexpr,
    values: tl.constexpr,
) -> None:
    """A sample is one plane of pixels with 3 `channels`, or three planes with 1."""
    line, strips = channels * width, (height - 1) // rows + 1
    plane = (tl.program_id(0) // strips).to(tl.int64)
    row = plane // (3 // channels) * all_steps + step
    if tl.load(primitives + row) == _GAUSSIAN:
        sigma = tl.load(weights + row * _WEIGHTS)
        radius = tl.load(weights + row * _WEIGHTS + 1).to(tl.int32)
        radius = tl.maximum(tl.minimum(radius, _MOST_RADIUS), 0)
        y = tl.program_id(0) % strips * rows + tl.arange(0, rows)[:, None]
        corner = plane * height * line

        done = 0
        while done < line:
            place = done + tl.arange(0, values)[None, :]
            inside = (y < height) & (place < line)
            blurred = _blur_along(images + corner + place, y, height, line, inside, sigma, radius)
            tl.store(halfway + corner + (y * line + place), blurred, inside)
            done += values
        tl.debug_barrier()  # each thread now reads what others of this program wrote
        done = 0
        while done < line:
            place = done + tl.arange(0, values)[None, :]
            inside = (y < height) & (place < line)
            lines = halfway + corner + (y * line + place % channels)
            blurred = _blur_along(lines, place // channels, width, channels, inside, sigma, radius)
            tl.store(out + corner + (y * line + place), (blurred + 0.5).to(tl.uint8), inside)
            done += values


def write_blurred(images: torch.Tensor, out: torch.Tensor, layout: Layout, program: Program, step: int) -> None:
    halfway, channels = torch.empty_like(images, dtype=torch.float32), layout.channels
    planes, strips = len(images) * 3 // channels, -(-layout.height // TILE_ROWS)
    gaussian[(planes * strips,)](
        images,
        halfway,
        out,
        program.primitives,
        program.weights,
        step,
        layout.height,
        layout.width,
        channels,
        all_steps=len(program.kinds),
        rows=TILE_ROWS,
        values=TILE_VALUES,
        num_warps=WARPS,
    )
