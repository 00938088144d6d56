"""Saturation and hue on the CPU."""

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from cgfast.kernels import cached
from cgfast.manipulations.numba_backend.common import Scalar, Work, clamp, kernel
from cgfast.manipulations.program import GREY


@kernel
def grey(r: Scalar, g: Scalar, b: Scalar) -> Scalar:
    return np.floor(f32(r) * f32(GREY[0]) + f32(g) * f32(GREY[1]) + f32(b) * f32(GREY[2]))


@kernel
def _hue_channel(hue: Scalar, centre: float, darkest: Scalar, chroma: Scalar) -> Scalar:
    """A channel is brightest within a sixth of the circle of its own hue, and darkest beyond a third."""
    distance = abs(hue - f32(centre) * chroma)
    distance = min(distance, abs(f32(6) * chroma - distance))
    return np.uint8(i32(darkest + clamp(f32(2) * chroma - distance, chroma) + f32(0.5)))


@kernel
def _saturated(source: np.ndarray, pixel: int, saturation: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    r, g, b = f32(source[3 * pixel]), f32(source[3 * pixel + 1]), f32(source[3 * pixel + 2])
    offset = grey(r, g, b) * (f32(1) - saturation)
    return (
        np.floor(clamp(r * saturation + offset, f32(255))),
        np.floor(clamp(g * saturation + offset, f32(255))),
        np.floor(clamp(b * saturation + offset, f32(255))),
    )


@kernel
def _colour(source: np.ndarray, target: np.ndarray, saturation: Scalar, turn: Scalar) -> None:
    """The first two loops give what the last would, sooner."""
    pixels = len(source) // 3
    if turn == 0 and saturation == 0:
        for pixel in range(pixels):
            level = i32(grey(source[3 * pixel], source[3 * pixel + 1], source[3 * pixel + 2]))
            target[3 * pixel] = target[3 * pixel + 1] = target[3 * pixel + 2] = level
    elif turn == 0:
        for pixel in range(pixels):
            r, g, b = _saturated(source, pixel, saturation)
            target[3 * pixel], target[3 * pixel + 1], target[3 * pixel + 2] = i32(r), i32(g), i32(b)
    else:
        for pixel in range(pixels):
            r, g, b = _saturated(source, pixel, saturation)
            brightest, darkest = max(r, g, b), min(r, g, b)
            chroma = brightest - darkest
            # The hue in sixths of a circle, times the chroma: no division, so grey needs no special case.
            hue = b - r + f32(2) * chroma if g == brightest else r - g + f32(4) * chroma
            hue = (g - b if r == brightest else hue) + f32(6) * turn * chroma
            target[3 * pixel] = _hue_channel(hue, 0, darkest, chroma)
            target[3 * pixel + 1] = _hue_channel(hue, 2, darkest, chroma)
            target[3 * pixel + 2] = _hue_channel(hue, 4, darkest, chroma)


@cached
def run(work: Work) -> None:
    _colour(work.source, work.target, work.weights[0], work.weights[1])
