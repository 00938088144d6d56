"""The colour distortion, blur and solarising of contrastive learning: a program of up to seven steps."""

from functools import partial

import numpy as np
import torch

from cgfast import seeds as rng
from cgfast.manipulations.arrays import Arrays
from cgfast.manipulations.backends import OnDevice, execute
from cgfast.manipulations.definitions import BRIGHTNESS, CONTRAST, GAUSSIAN, GREY, HUE, NONE, SATURATION, SOLARIZE
from cgfast.manipulations.program import Program
from cgfast.manipulations.steps import Choices, Step, program_arrays
from cgfast.seeds import Array

JITTER_CHANCE, GREY_CHANCE = 0.8, 0.2
SIGMA = (0.1, 2.0)
REACH_SIGMAS = 3.5  # beyond this, the weights move no pixel by a tenth of a level
MAX_RADIUS = 7

_JITTERS = Choices([NONE, BRIGHTNESS, CONTRAST, SATURATION, HUE])
_GREY, _BLUR, _SOLARIZE = (Choices([NONE, each]) for each in (GREY, GAUSSIAN, SOLARIZE))
# For the four jitters: their numbers among the choices, the factor that changes nothing, and its reach at strength 1.
_NUMBERS = np.arange(1, 5)
_NEUTRAL, _REACH = np.array([1, 1, 1, 0], np.float32), np.array([0.8, 0.8, 0.8, 0.2], np.float32)
_STREAMS = np.arange(13) + rng.Stream.AUGMENT  # four factors, their order, and five single draws


class Distortion:
    """Rows alternate between the first and second view of an image, and the chances are for each of those."""

    def __init__(
        self,
        strength: float,
        blur: tuple[float, float] = (0.5, 0.5),
        solarize: tuple[float, float] = (0.0, 0.0),
        backend: str = "auto",
    ) -> None:
        self._strength, self._backend = strength, backend
        self._blur, self._solarize = np.array(blur, np.float32), np.array(solarize, np.float32)
        self._choices = [_JITTERS] * 4 + [_GREY, _BLUR] + [_SOLARIZE] * any(solarize)
        self._plannings = [OnDevice(partial(self.program, most_radius=n), backend) for n in range(MAX_RADIUS + 1)]

    def __call__(self, images: torch.Tensor, seeds: torch.Tensor, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        """Normalised if `dtype` is a floating-point type. The blur is a tenth of the image wide at most."""
        arrays = self._plannings[min(MAX_RADIUS, min(images.shape[2:]) // 20)](seeds)
        program = Program._make([*arrays, tuple(each.kinds for each in self._choices)])
        return execute(images, program, dtype, self._backend)

    def program(self, xp: Arrays, seeds: Array, most_radius: int) -> tuple[Array, ...]:
        return program_arrays(xp, self.draw(xp, seeds, most_radius), seeds)

    def draw(self, xp: Arrays, seeds: Array, most_radius: int) -> list[Step]:
        """The four jitters in each sample's own order, then grey, blur and solarise."""
        bits = rng.bits(seeds, xp.constant(_STREAMS))
        draws = xp.cast(bits, "float32") * 2.0**-rng.BITS
        jitter, grey, blur, sigma, solarize = (draws[:, column] for column in range(8, 13))
        view, no_params = xp.row_numbers(seeds) & 1, xp.zeros(seeds, (1,), "float32")

        factors = xp.constant(_NEUTRAL) + xp.constant(_REACH) * ((2 * draws[:, :4] - 1) * self._strength)
        keys = 4 * bits[:, 4:8] + xp.constant(_NUMBERS)  # no two are equal
        places = (keys[:, None, :] < keys[:, :, None]).sum(2)
        drawn = []
        for place in range(4):
            here = (places == place) & (jitter[:, None] < JITTER_CHANCE)
            drawn.append(((here * xp.constant(_NUMBERS)).sum(1), (here * factors).sum(1)[:, None]))

        sigma = SIGMA[0] + (SIGMA[1] - SIGMA[0]) * sigma
        radius = (REACH_SIGMAS * sigma // 1 + 1).clip(max=most_radius)
        drawn += [
            (grey < GREY_CHANCE, no_params),
            (blur < xp.take(self._blur, view), xp.stack([sigma, radius])),
            (solarize < xp.take(self._solarize, view), no_params),
        ]
        return [
            Step(choices, xp.cast(numbers, "int64"), params)
            for choices, (numbers, params) in zip(self._choices, drawn, strict=False)
        ]
