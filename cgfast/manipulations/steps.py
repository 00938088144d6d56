"""From each sample's manipulations and their parameters to the arrays of a program."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cgfast import seeds as rng
from cgfast.manipulations.arrays import LEVELS, Arrays
from cgfast.manipulations.definitions import Manipulation, Parameter
from cgfast.manipulations.program import MOST_PARAMETERS, WEIGHTS, Primitive
from cgfast.seeds import Array

_UNUSED = Parameter("unused", (0, 0), limits=(-np.inf, np.inf))


class Choices:
    """The manipulations that one step chooses from, by their numbers."""

    def __init__(self, manipulations: Sequence[Manipulation]) -> None:
        self.manipulations = manipulations
        self.kinds = frozenset(each.primitive for each in manipulations)
        self._primitives = np.array([each.primitive for each in manipulations], np.int32)
        # Manipulations that differ only in their ranges are built together.
        builds = [(each.primitive, each.build) for each in manipulations]
        self._builders = np.array([builds.index(build) for build in builds])

        parameters = [(*each.parameters, *[_UNUSED] * MOST_PARAMETERS)[:MOST_PARAMETERS] for each in manipulations]
        self.limits = np.array([[each.limits for each in row] for row in parameters], np.float32)
        ranges = np.array([[(*each.range, each.whole, each.step) for each in row] for row in parameters], np.float32)
        low, high, whole, step = np.moveaxis(ranges, 2, 0)
        self._ranges = np.stack([low, (high - low + whole * step) / 2**rng.BITS, high, whole, step], 1)

    def params(self, xp: Arrays, numbers: Array, bits: Array) -> Array:
        """From N x 3 random integers below 2**BITS."""
        ranges = xp.take(self._ranges, numbers)
        low, unit, high, whole, step = (ranges[:, column] for column in range(5))
        params = low + unit * xp.cast(bits, "float32")
        return (params - whole * ((params - low) % step)).clip(max=high)

    def arguments(self, xp: Arrays, numbers: Array, params: Array) -> tuple[Array, Array, Array]:
        """The primitives, tables and weights of one step."""
        tables, weights = xp.zeros(numbers, (3, len(LEVELS)), "uint8"), xp.zeros(numbers, (WEIGHTS,), "float32")
        builders = xp.take(self._builders, numbers)
        for number in sorted(set(self._builders.tolist())):
            manipulation = self.manipulations[number]
            if manipulation.build is None:
                continue
            if manipulation.primitive == Primitive.TABLE:
                tables = xp.update(tables, builders == number, partial(_tables, xp, manipulation.build), params)
            elif manipulation.primitive == Primitive.FUNCTION:
                numbered = xp.stack([*manipulation.build(params), xp.cast(numbers, "float32")])
                weights = xp.update(weights, builders == number, partial(_weights, xp, _columns), numbered)
            else:
                weights = xp.update(weights, builders == number, partial(_weights, xp, manipulation.build), params)
        return xp.take(self._primitives, numbers), tables, weights


def _tables(xp: Arrays, build: Callable[..., Any], params: Array) -> Array:
    return xp.cast(build(params, xp.constant(LEVELS)).clip(0, 255).round(), "uint8")


def _columns(numbered: Array) -> list[Array]:
    return [numbered[:, column] for column in range(MOST_PARAMETERS + 1)]


def _weights(xp: Arrays, build: Callable[..., Any], params: Array) -> Array:
    zero = xp.zeros(params, (), "float32")
    columns = [zero + column if isinstance(column, Real) else column for column in build(params)]
    return xp.stack(columns + [zero] * (WEIGHTS - len(columns)))


class Step(NamedTuple):
    choices: Choices
    numbers: Array
    """int64, N: each sample's manipulation among the choices."""
    params: Array
    """float32, N x 3."""


def program_arrays(xp: Arrays, steps: Sequence[Step], seeds: Array) -> tuple[Array, ...]:
    """All of a `Program` but its kinds."""
    arguments = [step.choices.arguments(xp, step.numbers, step.params) for step in steps]
    noise_keys = [rng.derive(seeds, rng.Stream.NOISE + number) for number in range(len(steps))]
    return *(xp.stack(part) for part in zip(*arguments, strict=True)), xp.stack(noise_keys)
