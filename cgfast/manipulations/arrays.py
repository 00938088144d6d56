"""What planning needs of an array library beside operators, so that it is written once and runs on three."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from cgfast.seeds import Array

LEVELS = np.arange(256, dtype=np.float32)

Planning = Callable[..., tuple[Array, ...]]
"""A function of an `Arrays` and of arrays with a row a sample. No row of its results depends on another row."""


class Arrays(Protocol):
    """Types are given by their NumPy names."""

    def constant(self, array: np.ndarray) -> Array:
        """`array` must be the same object at each call: it goes to the device once."""

    def take(self, array: np.ndarray, rows: Array) -> Array:
        """Rows of a constant."""

    def guard(self, rows: Array, count: int) -> Array:
        """Users' numbers, for `take` from `count` rows. Any other number must end in an error."""

    def row_numbers(self, like: Array) -> Array: ...

    def zeros(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        """Zeros of this shape for each row of `like`."""

    def cast(self, array: Array, dtype: str) -> Array: ...

    def stack(self, columns: Sequence[Array]) -> Array:
        """Along a new second axis."""

    def update(self, target: Array, chosen: Array, function: Callable[[Array], Array], source: Array) -> Array:
        """`target`, which may be overwritten, with `function(source)` in its chosen rows."""


class NumpyArrays:
    """For the CPU, where torch's operators would wake its OpenMP threads, which then spin on the kernels' cores."""

    def constant(self, array: np.ndarray) -> np.ndarray:
        return array

    def take(self, array: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return array[rows]

    def guard(self, rows: np.ndarray, count: int) -> np.ndarray:
        return rows

    def row_numbers(self, like: np.ndarray) -> np.ndarray:
        return np.arange(len(like))

    def zeros(self, like: np.ndarray, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        return np.zeros((len(like), *shape), dtype)

    def cast(self, array: np.ndarray, dtype: str) -> np.ndarray:
        return array.astype(dtype)

    def stack(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(columns, 1)

    def update(self, target: np.ndarray, chosen: np.ndarray, function: Any, source: np.ndarray) -> np.ndarray:
        target[chosen] = function(source[chosen])
        return target


class TorchArrays:
    """For any other device: a launch an operator, but the host never waits."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._constants: dict[int, tuple[np.ndarray, torch.Tensor]] = {}

    def constant(self, array: np.ndarray) -> torch.Tensor:
        if id(array) not in self._constants:  # the array is kept, so that no other gets its id
            self._constants[id(array)] = array, torch.from_numpy(array).to(self._device)
        return self._constants[id(array)][1]

    def take(self, array: np.ndarray, rows: torch.Tensor) -> torch.Tensor:
        return self.constant(array).index_select(0, rows)

    def guard(self, rows: torch.Tensor, count: int) -> torch.Tensor:
        return rows

    def row_numbers(self, like: torch.Tensor) -> torch.Tensor:
        return torch.arange(len(like), device=self._device)

    def zeros(self, like: torch.Tensor, shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        return torch.zeros((len(like), *shape), dtype=getattr(torch, dtype), device=self._device)

    def cast(self, array: torch.Tensor, dtype: str) -> torch.Tensor:
        return array.to(getattr(torch, dtype))

    def stack(self, columns: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.stack(list(columns), 1)

    def update(self, target: torch.Tensor, chosen: torch.Tensor, function: Any, source: torch.Tensor) -> torch.Tensor:
        # Picking rows would make the host wait, so every row is computed and a mask chooses.
        return torch.where(chosen.view(-1, *[1] * (target.ndim - 1)), function(source), target)
