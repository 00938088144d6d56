"""Planning a pretext task: from seeds to labels and parameters, and from those to a program."""

from collections.abc import Sequence

import numpy as np

from cgfast import seeds as rng
from cgfast.errors import CgfastError
from cgfast.manipulations.arrays import Arrays, NumpyArrays
from cgfast.manipulations.definitions import Manipulation
from cgfast.manipulations.steps import Choices, Step, program_arrays
from cgfast.seeds import Array

_STREAMS = np.arange(5) + rng.Stream.MANIPULATION  # class, variant, three parameters


class Planner:
    """A class draws one of its variants (most have one). Each method that takes `xp` is a `Planning`."""

    def __init__(self, classes: Sequence[Sequence[Manipulation]], odds: Sequence[float]) -> None:
        self._variants = Choices([variant for variants in classes for variant in variants])
        self.choices = [self._variants]
        self._counts = np.array([len(variants) for variants in classes])
        self._firsts = np.cumsum(self._counts) - self._counts
        self._thresholds = (np.cumsum(odds)[:-1] / sum(odds) * 2**rng.BITS).astype(np.int64)

    def draw(self, xp: Arrays, seeds: Array, labels: Array | None = None) -> tuple[Array, Array]:
        """Labels, unless they are given, and parameters."""
        bits = rng.bits(seeds, xp.constant(_STREAMS))
        if labels is None:
            labels = (bits[:, :1] >= xp.constant(self._thresholds)).sum(1)
        else:
            labels = xp.guard(labels, len(self._counts))
        return labels, self._variants.params(xp, self._variant_numbers(xp, labels, seeds), bits[:, 2:])

    def program(self, xp: Arrays, seeds: Array, labels: Array, params: Array) -> tuple[Array, ...]:
        return self._program(xp, seeds, xp.guard(labels, len(self._counts)), params)

    def labels_and_program(self, xp: Arrays, seeds: Array) -> tuple[Array, ...]:
        labels, params = self.draw(xp, seeds)
        return labels, *self._program(xp, seeds, labels, params)

    def check(self, seeds: np.ndarray, labels: np.ndarray, params: np.ndarray) -> None:
        """Refuse parameters outside their limits. For the CPU only: on a device, the host would have to wait."""
        numbers = self._variant_numbers(NumpyArrays(), labels, seeds)
        limits = self._variants.limits[numbers]
        for sample, column in np.argwhere(~((limits[..., 0] <= params) & (params <= limits[..., 1]))):
            low, high = limits[sample, column]
            raise CgfastError(
                f"plan.params[{sample}, {column}] is {params[sample, column]:g}, outside the range {low:g} to {high:g} "
                f"that {self._variants.manipulations[numbers[sample]].name} allows"
            )

    def _program(self, xp: Arrays, seeds: Array, labels: Array, params: Array) -> tuple[Array, ...]:
        return program_arrays(xp, [Step(self._variants, self._variant_numbers(xp, labels, seeds), params)], seeds)

    def _variant_numbers(self, xp: Arrays, labels: Array, seeds: Array) -> Array:
        if len(self._variants.manipulations) == len(self._counts):
            return labels
        bits = rng.bits(seeds, xp.constant(_STREAMS)[1:2])[:, 0]
        return xp.take(self._firsts, labels) + (bits * xp.take(self._counts, labels) >> rng.BITS)
