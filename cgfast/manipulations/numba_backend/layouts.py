"""From a batch's layout and to its result: planes or interleaved pixels, levels or normalised floats."""

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from cgfast.manipulations.numba_backend.common import RUN, kernel


@kernel
def normalize(levels: np.ndarray, target: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> None:
    """Write float32, or bfloat16 (rounded to nearest even) when `target` has two bytes a level."""
    for start in range(0, len(levels), RUN):
        run = levels[start : start + RUN]
        if len(target) == 4 * len(levels):
            singles = target[4 * start :].view(f32)
            for i in range(len(run)):
                singles[i] = f32(run[i]) * scale[i] + shift[i]
        else:
            halves = target[2 * start :].view(np.uint16)
            for i in range(len(run)):
                word = f32(f32(run[i]) * scale[i] + shift[i]).view(u32)
                halves[i] = u32(word + u32(0x7FFF) + ((word >> u32(16)) & u32(1))) >> u32(16)


@kernel
def interleave(planes: np.ndarray, pixels: np.ndarray) -> None:
    count = len(planes) // 3
    r, g, b = planes[:count], planes[count:], planes[2 * count :]
    for i in range(len(r)):
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = r[i], g[i], b[i]


@kernel
def separate(pixels: np.ndarray, planes: np.ndarray) -> None:
    count = len(planes) // 3
    r, g, b = planes[:count], planes[count:], planes[2 * count :]
    for i in range(len(r)):
        r[i], g[i], b[i] = pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2]
