"""The primitives in Kornia and plain torch, for any device. It waits for the device once a primitive."""

import math
from collections.abc import Callable

import kornia
import torch
from torch.nn.functional import pad

from cgfast import seeds as rng
from cgfast.manipulations.program import GREY, Primitive, Program
from cgfast.normalization import normalize

# Each function takes float32 grey levels (half precision makes the hue of black NaN) and its rows of the program.


def _table(levels: torch.Tensor, program: Program) -> torch.Tensor:
    return program.tables.gather(2, levels.flatten(2).long()).view(levels.shape)


def _equalize(levels: torch.Tensor, program: Program) -> torch.Tensor:
    # Whole numbers throughout: Kornia's own equalize goes through floats in [0, 1] and can land a level off.
    values = levels.flatten(2).long()
    counts = values.new_zeros(program.tables.shape).scatter_add_(2, values, torch.ones_like(values))
    step = (values.shape[2] - counts.gather(2, values.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return torch.where(step > 0, table.gather(2, values), values).view(levels.shape)


def _stencil(levels: torch.Tensor, program: Program) -> torch.Tensor:
    height, width = levels.shape[2:]
    padded = pad(levels, (1, 1, 0, 0), "reflect" if width > 1 else "replicate")
    padded = pad(padded, (0, 0, 1, 1), "reflect" if height > 1 else "replicate")
    kernels = program.weights[:, [2, 1, 2, 1, 0, 1, 2, 1, 2]].view(-1, 3, 3)
    smooth = kornia.filters.filter2d(padded.contiguous(), kernels, padding="valid").round()
    amount, keep_border = program.weights[:, 3:, None, None, None].unbind(1)
    border = torch.ones_like(levels[0, 0])
    border[1:-1, 1:-1] = 0
    return levels + amount * (1 - keep_border * border) * (smooth - levels)


def _colour(levels: torch.Tensor, program: Program) -> torch.Tensor:
    saturation, hue = program.weights[:, 0, None, None, None], program.weights[:, 1]
    grey = kornia.color.rgb_to_grayscale(levels, levels.new_tensor(GREY)).floor()
    saturated = (levels * saturation + grey * (1 - saturation)).clamp(0, 255).floor()
    return kornia.enhance.adjust_hue(saturated / 255, hue * (2 * math.pi)) * 255


def _noise(levels: torch.Tensor, program: Program) -> torch.Tensor:
    draws = rng.bits(program.noise_keys, torch.arange(levels[0].numel(), device=levels.device)) >> 1
    normal = math.sqrt(2) * torch.erfinv((2 * draws + 1 - 2 ** (rng.BITS - 1)) / 2 ** (rng.BITS - 1))
    return levels + program.weights[:, :3, None, None] * normal.view(levels.shape)


_PRIMITIVES: dict[Primitive, Callable[[torch.Tensor, Program], torch.Tensor]] = {
    Primitive.TABLE: _table,
    Primitive.EQUALIZE: _equalize,
    Primitive.STENCIL: _stencil,
    Primitive.COLOUR: _colour,
    Primitive.NOISE: _noise,
}


def run(images: torch.Tensor, program: Program, channels_last: bool, dtype: torch.dtype) -> torch.Tensor:
    program = Program(*map(torch.as_tensor, program))
    out = images.clone()
    for primitive, function in _PRIMITIVES.items():
        (rows,) = torch.nonzero(program.primitives == primitive, as_tuple=True)
        if len(rows):
            with torch.autocast(images.device.type, enabled=False):
                levels = function(images[rows].float().contiguous(), Program(*(part[rows] for part in program)))
            out[rows] = levels.float().round().clamp(0, 255).to(torch.uint8)
    return out if dtype == torch.uint8 else normalize(out, dtype)
