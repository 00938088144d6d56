"""BatchNorm by groups in two launches. Values are a matrix with a column a channel, and a group is a run of its rows.

A program takes some channels of one slice of a group: first to sum it, then, given all the sums, to normalise it.
"""

import torch
import triton
import triton.language as tl

from cgfast.kernel_launch import on_device_of

TILE_ROWS, TILE_CHANNELS, WARPS = 32, 64, 8
PROGRAMS = 1024  # enough to fill a large GPU
MIN_SLICE_ROWS = 256


@triton.jit
def _own_rows(images: tl.tensor, places: tl.tensor) -> "tuple[tl.tensor, ...]":
    """The group's first row and its number of rows; then where in it this program's slice starts and stops."""
    group, groups = tl.program_id(2), tl.num_programs(2)
    least, larger_groups = images // groups, images % groups
    first = (group * least + tl.minimum(group, larger_groups)).to(tl.int64) * places
    count = (least + (group < larger_groups).to(tl.int32)) * places
    length = (count - 1) // tl.num_programs(1) + 1
    start = tl.program_id(1) * length
    return first, count, start, tl.minimum(start + length, count)


@triton.jit(do_not_specialize=["images", "places"])
def moments(
    values: tl.tensor,
    sums: tl.tensor,
    images: tl.int32,
    places: tl.int32,
    channels: tl.int32,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
) -> None:
    """Sums of distances from the group's first row, and of their squares. From zero, a large mean would lose digits."""
    first, _, start, stop = _own_rows(images, places)
    channel = tl.program_id(0) * tile_channels + tl.arange(0, tile_channels)
    real, columns = channel < channels, values + first * channels + channel
    origin = tl.load(columns, real, 0).to(tl.float32)[None, :]
    total, squares = tl.zeros((tile_rows, tile_channels), tl.float32), tl.zeros((tile_rows, tile_channels), tl.float32)
    while start < stop:
        row = (start + tl.arange(0, tile_rows)).to(tl.int64)[:, None]
        inside = (row < stop) & real[None, :]
        distance = tl.where(inside, tl.load(columns[None, :] + row * channels, inside, 0).to(tl.float32) - origin, 0.0)
        total += distance
        squares += distance * distance
        start += tile_rows
    own = sums + (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * 2 * channels + channel
    tl.store(own, tl.sum(total, 0), real)
    tl.store(own + channels, tl.sum(squares, 0), real)


@triton.jit
def _follow(running: tl.tensor, value: tl.tensor, momentum: tl.tensor, writes: tl.tensor) -> None:
    before = tl.load(running, writes, 0)
    tl.debug_barrier()  # several threads may hold one channel, and none must read what another has written
    tl.store(running, before + momentum * (value - before), writes)


@triton.jit(do_not_specialize=["images", "places"])
def standardise(
    values: tl.tensor,
    sums: tl.tensor,
    out: tl.tensor,
    running_mean: tl.tensor,
    running_var: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    momentum: tl.float32,
    eps: tl.float32,
    images: tl.int32,
    places: tl.int32,
    channels: tl.int32,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
) -> None:
    first, count, start, stop = _own_rows(images, places)
    channel = tl.program_id(0) * tile_channels + tl.arange(0, tile_channels)
    real, slices = channel < channels, tl.num_programs(1)
    total, squares = tl.zeros((tile_channels,), tl.float32), tl.zeros((tile_channels,), tl.float32)
    added = 0
    while added < slices:
        number = added + tl.arange(0, tile_rows)[:, None]
        parts = sums + (tl.program_id(2) * slices + number) * 2 * channels + channel[None, :]
        total += tl.sum(tl.load(parts, (number < slices) & real[None, :], 0), 0)
        squares += tl.sum(tl.load(parts + channels, (number < slices) & real[None, :], 0), 0)
        added += tile_rows

    offset = total / count
    mean = tl.load(values + first * channels + channel, real, 0).to(tl.float32) + offset
    variance = tl.maximum(squares / count - offset * offset, 0.0)
    if running_mean is not None:
        writes = channel < tl.where(first + start == 0, channels, 0)  # in the first slice of the first group
        _follow(running_mean + channel, mean, momentum, writes)
        _follow(running_var + channel, variance * count / tl.maximum(count - 1, 1), momentum, writes)
    scale, shift = tl.rsqrt(variance + eps), tl.zeros((tile_channels,), tl.float32)
    if weight is not None:
        scale *= tl.load(weight + channel, real, 0)
    if bias is not None:
        shift += tl.load(bias + channel, real, 0)
    while start < stop:
        row = start + tl.arange(0, tile_rows)[:, None]
        at, inside = (first + row) * channels + channel[None, :], (row < stop) & real[None, :]
        centred = tl.load(values + at, inside, 0).to(tl.float32) - mean[None, :]
        tl.store(out + at, centred * scale[None, :] + shift[None, :], inside)
        start += tile_rows


def normalise_groups(
    values: torch.Tensor,
    groups: int,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    momentum: float,
    eps: float,
) -> torch.Tensor:
    """`values` are N x C x anything. The result is channels last."""
    layer = running_mean, running_var, weight, bias, momentum, eps
    matrix = values.movedim(1, -1).contiguous()
    images, channels, places = len(values), values.shape[1], values.shape[2:].numel()
    blocks = -(-channels // TILE_CHANNELS)
    slices = max(1, min(PROGRAMS // (groups * blocks), images // groups * places // MIN_SLICE_ROWS))
    sums, out = values.new_empty((groups, slices, 2, channels), dtype=torch.float32), torch.empty_like(matrix)
    sizes = images, places, channels, TILE_ROWS, TILE_CHANNELS
    with on_device_of(values):
        moments[blocks, slices, groups](matrix, sums, *sizes, num_warps=WARPS)
        standardise[blocks, slices, groups](matrix, sums, out, *layer, *sizes, num_warps=WARPS)
    return out.movedim(-1, 1)
