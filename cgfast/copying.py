"""The copy that Numba kernels use. Assigning to a slice there checks for overlap and does not vectorise."""

import numpy as np
from numba import njit


@njit(nogil=True)
def copy(source: np.ndarray, target: np.ndarray) -> int:
    """Copy as many items as both have, and return that count."""
    count = min(len(source), len(target))
    for i in range(count):
        target[i] = source[i]
    return count
