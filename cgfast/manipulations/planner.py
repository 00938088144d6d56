"""From seeds to labels and parameters, and from those to a program, all on the batch's device.

The same lines run on NumPy for the CPU and on torch elsewhere. On the CPU, torch's operators would wake its
OpenMP threads, which then spin on the cores that the kernels need.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from cgfast import seeds as rng
from cgfast.errors import CgfastError
from cgfast.manipulations.definitions import Manipulation, Parameter
from cgfast.manipulations.program import WEIGHTS, Primitive, Program
from cgfast.seeds import Array

_UNUSED = Parameter("unused", (0, 0), limits=(-np.inf, np.inf))


class Planner:
    """A class draws one of its variants (most have one); `device=None` means NumPy."""

    def __init__(
        self, classes: Sequence[Sequence[Manipulation]], odds: Sequence[float], device: torch.device | None
    ) -> None:
        self._xp: Any = np if device is None else torch
        self._device = device
        self._variants = [variant for variants in classes for variant in variants]
        counts = np.array([len(variants) for variants in classes])
        parameters = [(*variant.parameters, _UNUSED, _UNUSED, _UNUSED)[:3] for variant in self._variants]
        ranges = np.array([[(*p.range, p.whole) for p in row] for row in parameters], np.float32)
        low, high, whole = np.moveaxis(ranges, 2, 0)

        self._limits = np.array([[p.limits for p in row] for row in parameters], np.float32)
        self._ranges = self._constant(np.stack([low, (high - low + whole) / 2**rng.BITS, high, whole], 1))
        self._thresholds = self._constant((np.cumsum(odds)[:-1] / sum(odds) * 2**rng.BITS).astype(np.int64))
        self._counts = self._constant(counts)
        self._firsts = self._constant(np.cumsum(counts) - counts)
        self._streams = self._constant(np.arange(5) + rng.Stream.MANIPULATION)  # class, variant, three parameters
        self._levels = self._constant(np.arange(256, dtype=np.float32))
        self._primitives = self._constant(np.array([variant.primitive for variant in self._variants], np.int32))

    def _constant(self, array: np.ndarray) -> Array:
        return array if self._device is None else torch.from_numpy(array).to(self._device)

    def _cast(self, array: Array, dtype: Any) -> Array:
        return array.astype(dtype) if self._device is None else array.to(dtype)

    def _variant_numbers(self, labels: Array, seeds: Array) -> Array:
        if len(self._variants) == len(self._counts):
            return labels
        return self._firsts[labels] + (rng.bits(seeds, self._streams[1:2])[:, 0] * self._counts[labels] >> rng.BITS)

    def draw(self, seeds: Array, labels: Array | None = None) -> tuple[Array, Array]:
        xp = self._xp
        bits = rng.bits(seeds, self._streams)
        if labels is None:
            labels = (bits[:, :1] >= self._thresholds).sum(1)
        ranges = self._ranges[self._variant_numbers(labels, seeds)]
        low, step, high, whole = (ranges[:, column] for column in range(4))
        params = low + step * self._cast(bits[:, 2:], xp.float32)
        return labels, xp.minimum(params - whole * (params % 1), high)

    def check(self, labels: np.ndarray, seeds: np.ndarray, params: np.ndarray) -> None:
        """Refuse parameters outside their limits. For NumPy only: on a device this would wait for the host."""
        numbers = self._variant_numbers(labels, seeds)
        limits = self._limits[numbers]
        for sample, column in np.argwhere(~((limits[..., 0] <= params) & (params <= limits[..., 1]))):
            low, high = limits[sample, column]
            raise CgfastError(
                f"plan.params[{sample}, {column}] is {params[sample, column]:g}, outside the range {low:g} to {high:g} "
                f"that {self._variants[numbers[sample]].name} allows"
            )

    def program(self, labels: Array, seeds: Array, params: Array) -> Program:
        xp = self._xp
        numbers = self._variant_numbers(labels, seeds)
        tables = xp.zeros((len(labels), 3, 256), dtype=xp.uint8, device=self._device)
        weights = xp.zeros((len(labels), WEIGHTS), dtype=xp.float32, device=self._device)
        for number, variant in enumerate(self._variants):
            if variant.build is None:
                continue
            chosen = numbers == number
            # Picking rows makes the host wait for a device, so there every row is computed and a mask chooses.
            own = params[chosen] if self._device is None else params
            if variant.primitive == Primitive.TABLE:
                table = self._cast(variant.build(own, self._levels).clip(0, 255).round(), xp.uint8)
                tables = self._put(tables, chosen, table)
            else:
                zero = xp.zeros_like(own[:, 0])
                columns = [
                    zero + column if isinstance(column, int | float) else column for column in variant.build(own)
                ]
                weights = self._put(weights, chosen, xp.stack(columns + [zero] * (WEIGHTS - len(columns)), 1))
        return Program(self._primitives[numbers], tables, weights, rng.derive(seeds, rng.Stream.NOISE))

    def _put(self, target: Array, chosen: Array, values: Array) -> Array:
        if self._device is not None:
            return torch.where(chosen.view(-1, *[1] * (target.ndim - 1)), values, target)
        target[chosen] = values
        return target
