"""Gaussian noise on the CPU, from a hash and series that LLVM vectorises."""

import math

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32

from cgfast.kernels import cached
from cgfast.manipulations.numba_backend.common import RUN, Scalar, Work, kernel, tile, to_level


@kernel
def _uniform_pair(counter: Scalar, key_low: Scalar, key_high: Scalar) -> tuple[Scalar, Scalar]:
    """From a keyed 32-bit hash: 20 bits between 0 and 1, and 12 bits between -pi/2 and pi/2."""
    x = u32(u32(counter * u32(0x9E3779B9)) + key_low)
    x = u32(u32(x ^ (x >> u32(16))) * u32(0x21F0AAAD))
    x = u32(u32(x ^ (x >> u32(15)) ^ key_high) * u32(0x735A2D97))
    x = u32(x ^ (x >> u32(15)))
    high, low = f32(i32(x >> u32(12))), f32(i32(x & u32(0xFFF)))
    return (high + f32(0.5)) * f32(2.0**-20), (low - f32(2047.5)) * f32(math.pi / 4096)


@kernel
def _radius(uniform: Scalar) -> Scalar:
    """Box-Muller's sqrt(-2 log u). With u = 2**exponent * m and m near 1, log m = 2 atanh((m - 1) / (m + 1))."""
    u = f32(uniform).view(i32)
    exponent = i32(i32(u - i32(0x3F3504F3)) >> i32(23))
    m = i32(u - i32(exponent << i32(23))).view(f32)
    s = (m - f32(1)) / (m + f32(1))
    log = f32(exponent) * f32(math.log(2)) + s * (f32(2) + s * s * (f32(2 / 3) + s * s * f32(2 / 5)))
    return np.sqrt(f32(-2) * log)


@kernel
def _direction(half: Scalar) -> tuple[Scalar, Scalar]:
    """The cosine and sine of twice the angle, by series, which vectorise where library calls do not."""
    h = half * half
    sin = half * (f32(1) + h * (f32(-1 / 6) + h * (f32(1 / 120) + h * f32(-1 / 5040))))
    cos = f32(1) + h * (f32(-1 / 2) + h * (f32(1 / 24) + h * (f32(-1 / 720) + h * f32(1 / 40320))))
    return cos * cos - sin * sin, f32(2) * sin * cos


@kernel
def _add_noise(source: np.ndarray, target: np.ndarray, weights: np.ndarray, key: int) -> None:
    deviations = tile(weights)
    radii, angles = np.empty(RUN, f32), np.empty(RUN, f32)
    noise = np.empty(2 * RUN, f32)
    key_low, key_high = u32(key), u32(key >> 32)
    for start in range(0, len(source), 2 * RUN):
        # Short loops: in one long chain of dependent steps, few vectors would be in flight at once.
        for i in range(RUN):
            radii[i], angles[i] = _uniform_pair(u32(u32(start) + u32(i)), key_low, key_high)
        for i in range(RUN):
            radii[i] = _radius(radii[i]) * deviations[i]
        for i in range(RUN):
            cos, sin = _direction(angles[i])
            noise[i], noise[RUN + i] = radii[i] * cos, radii[i] * sin
        levels, out = source[start : start + 2 * RUN], target[start:]
        for i in range(len(levels)):
            out[i] = to_level(f32(levels[i]) + noise[i])


@cached
def run(work: Work) -> None:
    _add_noise(work.source, work.target, work.weights, work.noise_key)
