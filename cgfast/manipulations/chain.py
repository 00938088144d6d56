"""Planning a chain: from seeds to what each of its steps does to each sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cgfast import seeds as rng
from cgfast.manipulations.arrays import Arrays
from cgfast.manipulations.definitions import NONE, Manipulation
from cgfast.manipulations.steps import Choices, Step, program_arrays
from cgfast.seeds import Array

_DRAWS = np.arange(5)  # whether, which, and three parameters


@dataclass(frozen=True)
class Link:
    manipulations: tuple[Manipulation, ...]
    """A sample gets one of them."""
    chances: tuple[float, ...] = (1.0,)
    """That it gets any. Rows take turns at these, as the views of an image do."""
    is_shuffled: bool = False
    """A sample gets all of them instead, in an order of its own."""


class _LinkPlanner:
    def __init__(self, link: Link) -> None:
        self._count, self._is_shuffled = len(link.manipulations), link.is_shuffled
        self._thresholds = (np.array(link.chances) * 2**rng.BITS).astype(np.int64)
        self._numbers = np.arange(1, self._count + 1)
        self.choices = [Choices([NONE, *link.manipulations])] * (self._count if link.is_shuffled else 1)

    def draw(self, xp: Arrays, seeds: Array) -> Iterator[Step]:
        bits, choices = rng.bits(seeds, xp.constant(_DRAWS)), self.choices[0]
        is_on = bits[:, 0] < xp.take(self._thresholds, xp.row_numbers(seeds) % len(self._thresholds))
        if not self._is_shuffled:
            numbers = is_on * (1 + (bits[:, 1] * self._count >> rng.BITS))
            yield Step(choices, numbers, choices.params(xp, numbers, bits[:, 2:]))
            return
        all_numbers = xp.constant(self._numbers)
        keys = rng.bits(rng.derive(seeds, len(_DRAWS)), all_numbers) * self._count + all_numbers  # no two are equal
        places = (keys[:, None, :] < keys[:, :, None]).sum(2)
        for place in range(self._count):
            numbers = is_on * ((places == place) * all_numbers).sum(1)
            bits = rng.bits(rng.derive(seeds, len(_DRAWS) + 1 + place), xp.constant(_DRAWS))
            yield Step(choices, numbers, choices.params(xp, numbers, bits[:, 2:]))


class ChainPlanner:
    """Each link draws from seeds of its own, so none depends on another, or on a task that has the same seeds."""

    def __init__(self, links: Sequence[Link]) -> None:
        self._links = [_LinkPlanner(link) for link in links or [Link((NONE,))]]
        self.choices = [choices for link in self._links for choices in link.choices]

    def draw(self, xp: Arrays, seeds: Array) -> list[Step]:
        own = rng.derive(seeds, rng.Stream.AUGMENT)
        return [step for number, link in enumerate(self._links) for step in link.draw(xp, rng.derive(own, number))]

    def program(self, xp: Arrays, seeds: Array) -> tuple[Array, ...]:
        return program_arrays(xp, self.draw(xp, seeds), rng.derive(seeds, rng.Stream.AUGMENT_NOISE))
