"""The primitives in Kornia and plain torch, for any device. It waits for the device once a primitive."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import kornia
import torch
from torch.nn.functional import pad

from cgfast import seeds as rng
from cgfast.manipulations.checks import Output
from cgfast.manipulations.program import GREY, Primitive, Program
from cgfast.normalization import normalize


class _Step(NamedTuple):
    """One step's arguments for the samples that a function is given."""

    tables: torch.Tensor
    weights: torch.Tensor
    noise_keys: torch.Tensor


def _table(levels: torch.Tensor, step: _Step) -> torch.Tensor:
    return step.tables.gather(2, levels.flatten(2).long()).view(levels.shape)


def _equalize(levels: torch.Tensor, step: _Step) -> torch.Tensor:
    # Whole numbers throughout: Kornia's own equalize goes through floats in [0, 1] and can land a level off.
    values = levels.flatten(2).long()
    counts = values.new_zeros(step.tables.shape).scatter_add_(2, values, torch.ones_like(values))
    per_level = (values.shape[2] - counts.gather(2, values.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + per_level // 2) // per_level.clamp(min=1)).clamp(max=255)
    return torch.where(per_level > 0, table.gather(2, values), values).view(levels.shape)


def _stencil(levels: torch.Tensor, step: _Step) -> torch.Tensor:
    height, width = levels.shape[2:]
    padded = pad(levels, (1, 1, 0, 0), "reflect" if width > 1 else "replicate")
    padded = pad(padded, (0, 0, 1, 1), "reflect" if height > 1 else "replicate")
    kernels = step.weights[:, [2, 1, 2, 1, 0, 1, 2, 1, 2]].view(-1, 3, 3)
    smooth = kornia.filters.filter2d(padded.contiguous(), kernels, padding="valid").round()
    amount, keep_border = step.weights[:, 3:, None, None, None].unbind(1)
    border = torch.ones_like(levels[0, 0])
    border[1:-1, 1:-1] = 0
    return levels + amount * (1 - keep_border * border) * (smooth - levels)


def _grey(levels: torch.Tensor) -> torch.Tensor:
    return kornia.color.rgb_to_grayscale(levels, levels.new_tensor(GREY)).floor()


def _colour(levels: torch.Tensor, step: _Step) -> torch.Tensor:
    saturation, hue = step.weights[:, 0, None, None, None], step.weights[:, 1]
    saturated = (levels * saturation + _grey(levels) * (1 - saturation)).clamp(0, 255).floor()
    return kornia.enhance.adjust_hue(saturated / 255, hue * (2 * math.pi)) * 255


def _noise(levels: torch.Tensor, step: _Step) -> torch.Tensor:
    draws = rng.bits(step.noise_keys, torch.arange(levels[0].numel(), device=levels.device)) >> 1
    normal = math.sqrt(2) * torch.erfinv((2 * draws + 1 - 2 ** (rng.BITS - 1)) / 2 ** (rng.BITS - 1))
    return levels + step.weights[:, :3, None, None] * normal.view(levels.shape)


def _contrast(levels: torch.Tensor, step: _Step) -> torch.Tensor:
    factor = step.weights[:, 0, None, None, None]
    return (factor * levels + (1 - factor) * _grey(levels).mean((2, 3), keepdim=True)).floor()


def _gaussian(levels: torch.Tensor, step: _Step) -> torch.Tensor:
    sigma, radius = step.weights[:, :1], step.weights[:, 1:2]
    reach = int(radius.max())
    taps = torch.arange(-reach, reach + 1, device=levels.device)
    kernels = (-0.5 * (taps / sigma) ** 2).masked_fill(taps.abs() > radius, -math.inf).softmax(1)
    for axis in (2, 3):
        places, period = torch.arange(-reach, levels.shape[axis] + reach), max(2 * levels.shape[axis] - 2, 1)
        levels = levels.index_select(axis, torch.minimum(places % period, -places % period).to(levels.device))
    return kornia.filters.filter2d_separable(levels, kernels, kernels, padding="valid")


def _on_the_cpu(primitive: Primitive, levels: torch.Tensor, step: _Step) -> torch.Tensor:
    """For those that must be exact, in arithmetic that not every device has."""
    from cgfast.manipulations import numba_backend

    primitives = torch.full((len(levels), 1), primitive, dtype=torch.int32)
    program = Program._make([primitives, *(part[:, None].cpu() for part in step), (frozenset([primitive]),)])
    return numba_backend.run(levels.to("cpu", torch.uint8), program, False, Output()).to(levels.device)


_PRIMITIVES: dict[Primitive, Callable[[torch.Tensor, _Step], torch.Tensor]] = {
    Primitive.TABLE: _table,
    Primitive.EQUALIZE: _equalize,
    Primitive.STENCIL: _stencil,
    Primitive.COLOUR: _colour,
    Primitive.NOISE: _noise,
    Primitive.CONTRAST: _contrast,
    Primitive.GAUSSIAN: _gaussian,
} | {each: partial(_on_the_cpu, each) for each in (Primitive.JPEG, Primitive.MEDIAN, Primitive.RESAMPLE)}


def run(images: torch.Tensor, program: Program, channels_last: bool, output: Output) -> torch.Tensor:
    primitives, *arguments = map(torch.as_tensor, program[:4])
    out = images.clone()
    for number, kinds in enumerate(program.kinds):
        for primitive in kinds & _PRIMITIVES.keys():
            (rows,) = torch.nonzero(primitives[:, number] == primitive, as_tuple=True)
            if len(rows):
                step = _Step(*(part[rows, number] for part in arguments))
                with torch.autocast(images.device.type, enabled=False):  # in half precision, black's hue is NaN
                    levels = _PRIMITIVES[primitive](out[rows].float().contiguous(), step)
                out[rows] = levels.float().round().clamp(0, 255).to(torch.uint8)
    return out if output.dtype == torch.uint8 else normalize(out, *output)
