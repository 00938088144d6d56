"""Resizing and back in one launch, bit for bit as Pillow does it. A program owns one channel of one sample, and goes
over it four times: along the rows and down the columns, there and back."""

import torch
import triton
import triton.language as tl

from cgfast.manipulations.program import MOST_SCALE, WEIGHT_BITS, WEIGHTS, Primitive, Program
from cgfast.manipulations.triton_backend.quads import Layout

WARPS = 8
PLACES, LINES = 16, 128  # of a tile. A weight serves every line.

_RESAMPLE, _WEIGHTS = tl.constexpr(int(Primitive.RESAMPLE)), tl.constexpr(WEIGHTS)
_MOST_SCALE, _WEIGHT_BITS = tl.constexpr(MOST_SCALE), tl.constexpr(WEIGHT_BITS)
_UNIT = tl.constexpr(1 << WEIGHT_BITS)


@triton.jit
def _filter(distance: tl.tensor, is_bicubic: tl.tensor) -> tl.tensor:
    x = tl.abs(distance)
    cubic = tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, tl.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0.0))
    return tl.where(is_bicubic, cubic, tl.maximum(1 - x, 0.0))


@triton.jit
def _resize(
    source: tl.tensor,
    target: tl.tensor,
    count: tl.tensor,
    new_count: tl.tensor,
    lines: tl.tensor,
    place_stride: tl.tensor,
    line_stride: tl.tensor,
    new_place_stride: tl.tensor,
    new_line_stride: tl.tensor,
    is_bicubic: tl.tensor,
    tile_places: tl.constexpr,
    tile_lines: tl.constexpr,
) -> None:
    """Each of the lines goes from `count` places to `new_count`. Weights are worked out in float64, as Pillow's are."""
    scale = count.to(tl.float64) / new_count.to(tl.float64)
    reach, shrink = tl.where(is_bicubic, 2, 1) * tl.maximum(scale, 1.0), 1 / tl.maximum(scale, 1.0)
    most_taps, places_done = (2 * reach).to(tl.int32) + 1, 0
    while places_done < new_count:
        place = places_done + tl.arange(0, tile_places)[:, None]
        centre = (tl.minimum(place, new_count - 1).to(tl.float64) + 0.5) * scale
        first = tl.maximum((centre - reach + 0.5).to(tl.int32), 0)
        stop = tl.minimum((centre + reach + 0.5).to(tl.int32), count)
        total, tap = tl.zeros((tile_places, 1), tl.float64), 0
        while tap < most_taps:
            total += tl.where(first + tap < stop, _filter(((first + tap) - centre + 0.5) * shrink, is_bicubic), 0.0)
            tap += 1
        per_total, lines_done = _UNIT / total, 0
        while lines_done < lines:
            line = lines_done + tl.arange(0, tile_lines)[None, :]
            sums, tap = tl.full((tile_places, tile_lines), _UNIT // 2, tl.int32), 0
            while tap < most_taps:
                exact = _filter(((first + tap) - centre + 0.5) * shrink, is_bicubic) * per_total
                levels = tl.load(
                    source + ((first + tap) * place_stride + line * line_stride),
                    (first + tap < stop) & (line < lines),
                    0,
                )
                sums += (exact + tl.where(exact < 0, -0.5, 0.5)).to(tl.int32) * levels.to(tl.int32)
                tap += 1
            levels = tl.minimum(tl.maximum(sums >> _WEIGHT_BITS, 0), 255).to(tl.uint8)
            tl.store(
                target + (place * new_place_stride + line * new_line_stride),
                levels,
                (place < new_count) & (line < lines),
            )
            lines_done += tile_lines
        places_done += tile_places
    tl.debug_barrier()  # each thread goes on to read what others of this program wrote


@triton.jit(do_not_specialize=["step", "height", "width"])
def resample(
    images: tl.tensor,
    room: tl.tensor,
    out: tl.tensor,
    primitives: tl.tensor,
    weights: tl.tensor,
    step: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels: tl.constexpr,
    all_steps: tl.constexpr,
    places: tl.constexpr,
    lines: tl.constexpr,
) -> None:
    plane = tl.program_id(0).to(tl.int64)
    row = plane // 3 * all_steps + step
    if tl.load(primitives + row) == _RESAMPLE:
        scale = tl.minimum(tl.load(weights + row * _WEIGHTS), _MOST_SCALE).to(tl.float64)
        is_bicubic, pixels = tl.load(weights + row * _WEIGHTS + 1) >= 1, height * width
        rows = tl.maximum((scale * height + 0.5).to(tl.int32), 1)
        columns = tl.maximum((scale * width + 0.5).to(tl.int32), 1)
        start = plane * pixels if channels == 1 else plane // 3 * 3 * pixels + plane % 3
        between = room + plane * (_MOST_SCALE + _MOST_SCALE * _MOST_SCALE) * pixels
        scaled, line = between + _MOST_SCALE * pixels, channels * width
        _resize(images + start, between, width, columns, height, channels, line, 1, columns, is_bicubic, places, lines)
        _resize(between, scaled, height, rows, columns, columns, 1, columns, 1, is_bicubic, places, lines)
        _resize(scaled, between, columns, width, rows, 1, columns, 1, width, is_bicubic, places, lines)
        _resize(between, out + start, rows, height, width, width, 1, line, channels, is_bicubic, places, lines)


def write_resampled(images: torch.Tensor, out: torch.Tensor, layout: Layout, program: Program, step: int) -> None:
    resample[(3 * len(images),)](
        images,
        images.new_empty((MOST_SCALE + MOST_SCALE**2) * images.numel()),
        out,
        program.primitives,
        program.weights,
        step,
        *layout[:2],
        layout.channels,
        all_steps=len(program.kinds),
        places=PLACES,
        lines=LINES,
        num_warps=WARPS,
    )
