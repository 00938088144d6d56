"""What the Numba kernels of all layers share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit


def cached(function: Callable[..., Any]) -> Any:
    """Compile a kernel that Python calls. It releases the GIL, and is kept on disk where anything can be written."""
    compiled = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # a read-only container
        compiled.enable_caching()
    return compiled


@njit(nogil=True)
def copy(source: np.ndarray, target: np.ndarray) -> int:
    """Copy as many items as both have, and return that count. Assigning to a slice compiles and runs slowly."""
    count = min(len(source), len(target))
    for i in range(count):
        target[i] = source[i]
    return count
