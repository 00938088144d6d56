"""What the CPU kernels share.

Numba widens integers and floats to 64 bits unless told otherwise; the casts in all of them keep vector lanes narrow.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy import float32 as f32
from numpy import int32 as i32

Scalar = Any
kernel = njit(nogil=True, fastmath={"contract", "nnan", "ninf", "nsz"}, error_model="numpy")

RUN = 768  # a whole number of pixels and of vectors


@kernel
def clamp(value: Scalar, high: Scalar) -> Scalar:
    return min(max(value, f32(0)), high)


@kernel
def to_level(value: Scalar) -> Scalar:
    return np.uint8(i32(clamp(value, f32(255)) + f32(0.5)))


@kernel
def tile(values: Any) -> np.ndarray:
    out = np.empty(RUN, f32)
    for i in range(RUN):
        out[i] = values[i % 3]
    return out
