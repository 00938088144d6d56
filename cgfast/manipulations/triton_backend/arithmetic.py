"""Python's operators, where Triton's differ from NumPy's or are missing. Traced plannings call these."""

import triton
import triton.language as tl


@triton.jit
def floor_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Triton's own rounds towards zero, and takes only integers."""
    if a.dtype.is_floating():
        quotient = tl.floor(a.to(tl.float64) / b.to(tl.float64)).to(tl.float32)
    else:
        quotient = a // b - ((a % b != 0) & ((a < 0) != (b < 0))).to(a.dtype)
    return quotient


@triton.jit
def remainder(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    wide = tl.float64 if a.dtype.is_floating() else a.dtype
    return (a.to(wide) - b.to(wide) * floor_divide(a, b).to(wide)).to(a.dtype)


@triton.jit
def round_to_even(x: tl.tensor) -> tl.tensor:
    """From 2**23 on, a float32 holds only whole numbers."""
    rounded = (tl.abs(x) + 8388608.0) - 8388608.0
    return tl.where(tl.abs(x) < 8388608.0, tl.where(x < 0, -rounded, rounded), x)


@triton.jit
def power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """In double precision, so that a result that a float32 can hold, such as 10 ** 2, comes out exactly."""
    size = tl.exp(exponent.to(tl.float64) * tl.log(tl.abs(base).to(tl.float64))).to(tl.float32)
    is_odd = 2 * tl.floor(0.5 * exponent) != exponent
    return tl.where(exponent == 0, 1.0, tl.where(base < 0, tl.where(is_odd, -size, size), size))
