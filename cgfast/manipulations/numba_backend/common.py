"""What the CPU kernels share.

Numba widens integers and floats to 64 bits unless told otherwise; the casts in all of them keep vector lanes narrow.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32
from numpy import int32 as i32

Scalar = Any
kernel = njit(
    no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath={"contract", "nnan", "ninf", "nsz"}, error_model="numpy"
)

STEP = 64  # bytes of a row that a filter takes at once
SLACK = 96  # the most that any kernel takes. With shorter rows it reads and writes past their ends.
RUN = 768  # a whole number of pixels and of vectors


class Work(NamedTuple):
    """What the kernel of every primitive takes: one step for one image of interleaved RGB bytes."""

    source: np.ndarray
    target: np.ndarray
    height: int
    width: int
    tables: np.ndarray
    weights: np.ndarray
    noise_key: int


_BYTES = types.uint8[::1]
_WORK = types.NamedTuple(
    (_BYTES, _BYTES, types.int64, types.int64, types.uint8[:, ::1], types.float32[::1], types.int64), Work
)


def address_of(primitive: Any) -> int:
    """Kernels are called by their addresses, so that a task waits only for those that it uses to be compiled."""
    primitive.compile((_WORK,))
    compiled = primitive.overloads[_WORK,]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call(_: Any, address: Any, work: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        function = builder.inttoptr(args[0], convention.get_function_type(types.none, [_WORK]).as_pointer())
        status, result = convention.call_function(builder, function, types.none, [_WORK], args[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.none(types.int64, _WORK), generate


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


@kernel
def stepped(start: int, length: int, step: int) -> int:
    """Where a step starts, so that the last one of a row overlaps the one before it."""
    return max(min(start, length - step), 0)
