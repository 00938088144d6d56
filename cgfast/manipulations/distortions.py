"""The colour distortion, blur and solarising of contrastive learning, for a batch on its device.

The colour steps are programs for the pretext kernels, so each is one pass in which every sample has its own
operation, and the four jitters can come in each sample's own order.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn import functional

from cgfast import seeds as rng
from cgfast.manipulations.backends import execute
from cgfast.manipulations.program import GREY, WEIGHTS, Primitive, Program

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
JITTER_CHANCE, GREY_CHANCE = 0.8, 0.2
SIGMA = (0.1, 2.0)
MAX_RADIUS = 7  # beyond 3.5 sigma, the weights move no pixel by a tenth of a level


class Drawn(NamedTuple):
    """A row a sample."""

    order: torch.Tensor
    """The four jitters in the order of use, or -1 for none."""
    factors: torch.Tensor
    """Brightness, contrast and saturation factors, and the turn of the hue."""
    grey: torch.Tensor
    sigma: torch.Tensor
    """0 for no blur."""
    solarize: torch.Tensor


@dataclass(frozen=True)
class Distortion:
    """Rows alternate between the first and second view of an image, and the chances are for each of those."""

    strength: float
    blur: tuple[float, float] = (0.5, 0.5)
    solarize: tuple[float, float] = (0.0, 0.0)

    def draw(self, seeds: torch.Tensor) -> Drawn:
        draws = rng.bits(seeds, torch.arange(13, device=seeds.device) + rng.Stream.AUGMENT) / 2**rng.BITS
        jitter, grey, blur, sigma, solarize = draws[:, 8:].unbind(1)
        second = torch.arange(len(seeds), device=seeds.device) % 2 == 1
        changes = (2 * draws[:, :4] - 1) * self.strength
        return Drawn(
            torch.where(jitter[:, None] < JITTER_CHANCE, draws[:, 4:8].argsort(1), -1),
            torch.cat([1 + 0.8 * changes[:, :HUE], 0.2 * changes[:, HUE:]], 1),
            grey < GREY_CHANCE,
            (blur < torch.where(second, *self.blur[::-1])) * (SIGMA[0] + (SIGMA[1] - SIGMA[0]) * sigma),
            solarize < torch.where(second, *self.solarize[::-1]),
        )

    def __call__(self, images: torch.Tensor, seeds: torch.Tensor, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        return distort(images, self.draw(seeds), dtype)


def _pass(
    images: torch.Tensor,
    primitives: torch.Tensor,
    tables: torch.Tensor,
    colour: torch.Tensor,
    dtype: torch.dtype = torch.uint8,
) -> torch.Tensor:
    tables = tables.clamp(0, 255).to(torch.uint8).expand(len(images), 256)[:, None].repeat(1, 3, 1)
    weights = functional.pad(colour, (0, WEIGHTS - 2))
    return execute(
        images, Program(primitives.int(), tables, weights, torch.zeros_like(primitives, dtype=torch.int64)), dtype
    )


def _rows(chosen: torch.Tensor) -> torch.Tensor:
    """Picking rows saves work on the CPU, but would make the host wait for any other device."""
    return chosen.nonzero()[:, 0] if chosen.is_cpu else torch.arange(len(chosen), device=chosen.device)


def _mean_grey(pixels: torch.Tensor) -> torch.Tensor:
    """Of N x H x W x 3 pixels."""
    means = pixels.sum(1, dtype=torch.int32).sum(1) / (pixels.shape[1] * pixels.shape[2])
    return GREY[0] * means[:, 0] + GREY[1] * means[:, 1] + GREY[2] * means[:, 2] - 0.5  # grey is floored


def _blur(pixels: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
    """N x H x W x 3 pixels become the channels of one image, for one depthwise convolution a direction."""
    count, height, width, _ = pixels.shape
    radius = min(MAX_RADIUS, min(height, width) // 20)
    taps = torch.arange(-radius, radius + 1, device=pixels.device)
    kernels = (-0.5 * (taps / sigma.clamp(min=1e-3)[:, None]) ** 2).softmax(1).repeat_interleave(3, 0)[:, None, None]
    wide = pixels.permute(1, 2, 0, 3).flatten(2)
    for axis, side in enumerate((height, width)):
        mirrored = side - 1 - (side - 1 - torch.arange(-radius, side + radius, device=pixels.device).abs()).abs()
        wide = wide.index_select(axis, mirrored)
    wide = functional.conv2d(wide[None].float().permute(0, 3, 1, 2), kernels, groups=3 * count)
    wide = functional.conv2d(wide, kernels.mT, groups=3 * count)
    return wide.round_().to(torch.uint8)[0].unflatten(0, (count, 3)).permute(0, 2, 3, 1)


def distort(images: torch.Tensor, drawn: Drawn, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    """Jitter, grey, blur and solarise, in that order; normalised if `dtype` is a floating-point type."""
    levels = torch.arange(256, device=images.device)
    for step in drawn.order.unbind(1):
        factor = drawn.factors.gather(1, step.clamp(min=0)[:, None])
        centre, rows = torch.zeros_like(factor), _rows(step == CONTRAST)
        centre[rows, 0] = _mean_grey(images.permute(0, 2, 3, 1).index_select(0, rows)) * (step[rows] == CONTRAST)
        primitives = torch.where(
            step < 0, Primitive.COPY, torch.where(step <= CONTRAST, Primitive.TABLE, Primitive.COLOUR)
        )
        is_hue = step[:, None] == HUE
        colour = torch.cat([torch.where(is_hue, 1, factor), is_hue * factor], 1)
        images = _pass(images, primitives, levels * factor + centre * (1 - factor), colour)

    no_colour = torch.zeros_like(drawn.factors[:, :2])
    images = _pass(images, drawn.grey * int(Primitive.COLOUR), levels, no_colour)
    pixels, rows = images.permute(0, 2, 3, 1), _rows(drawn.sigma > 0)
    for part in rows.split(16 if rows.is_cpu else len(rows)) if len(rows) else ():  # as many as fit a CPU's cache
        pixels.index_copy_(0, part, _blur(pixels.index_select(0, part), drawn.sigma[part]))
    return _pass(images, drawn.solarize * int(Primitive.TABLE), torch.minimum(levels, 255 - levels), no_colour, dtype)
