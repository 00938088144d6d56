"""Winograd's F(4x4, 3x3) (Lavin and Gray 2016): a 3x3 convolution in a quarter of the multiplications.

Each 6x6 tile of the input is transformed, each of its 36 points is mixed across channels as by a 1x1 convolution,
and the result is transformed back to 4x4 outputs. Arrays are float32 and channels last, and loops run along channels.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy import float32 as f32

from cgfast.kernels import cached

POINTS = 36
_G = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # times 24


def transform_weight(weight: torch.Tensor) -> torch.Tensor:
    """From out x in x 3 x 3 to the weight of a 1x1 convolution with POINTS groups."""
    g = torch.tensor(_G) / 24
    return (torch.kron(g, g) @ weight.flatten(0, 1).flatten(1).T).view(-1, weight.shape[1], 1, 1)


@njit(nogil=True, fastmath={"contract"})
def _forward(lines: Any, out: Any, count: int) -> None:
    """Transform six lines, for their first `count` values."""
    (a, b, c, d, e, f), (t0, t1, t2, t3, t4, t5) = lines, out
    for i in range(count):
        p, q, r, s = e[i] - f32(4) * c[i], d[i] - f32(4) * b[i], e[i] - c[i], f32(2) * (d[i] - b[i])
        first, last = f32(4) * a[i] - f32(5) * c[i] + e[i], f32(4) * b[i] - f32(5) * d[i] + f[i]
        t0[i], t1[i], t2[i], t3[i], t4[i], t5[i] = first, p + q, p - q, r + s, r - s, last


@njit(nogil=True, fastmath={"contract"})
def _backward(lines: Any, out: Any, count: int) -> None:
    """From six lines to four."""
    (a, b, c, d, e, f), (t0, t1, t2, t3) = lines, out[:4]
    for i in range(count):
        p, q, r, s = b[i] + c[i], b[i] - c[i], d[i] + e[i], d[i] - e[i]
        t0[i], t1[i], t2[i], t3[i] = a[i] + p + r, q + f32(2) * s, p + f32(4) * r, q + f32(8) * s + f[i]


@njit(nogil=True, inline="always")
def _six(values: np.ndarray, step: int) -> tuple[np.ndarray, ...]:
    return values, values[step:], values[2 * step :], values[3 * step :], values[4 * step :], values[5 * step :]


@cached
def to_tiles(images: np.ndarray) -> np.ndarray:
    """From N x H x W x C, padded with one zero, to N x tiles down x tiles across x POINTS C."""
    count, height, width, channels = images.shape
    down, across, line = (height + 3) // 4, (width + 3) // 4, width * channels
    tiles = np.empty((count, down, across, POINTS * channels), f32)
    padded_line = (4 * across + 2) * channels
    zeros, mixed = np.zeros(line, f32), np.zeros(6 * padded_line, f32)
    for n in range(count):
        rows = images[n].reshape(height, line)
        for ty in range(down):
            y = 4 * ty
            lines = (
                rows[y - 1] if y else zeros,
                rows[y],
                rows[y + 1] if y + 1 < height else zeros,
                rows[y + 2] if y + 2 < height else zeros,
                rows[y + 3] if y + 3 < height else zeros,
                rows[y + 4] if y + 4 < height else zeros,
            )
            _forward(lines, _six(mixed[channels:], padded_line), line)
            for tx in range(across):
                for row in range(6):
                    pixels = _six(mixed[row * padded_line + 4 * tx * channels :], channels)
                    _forward(pixels, _six(tiles[n, ty, tx, 6 * row * channels :], channels), channels)
    return tiles


@cached
def from_tiles(tiles: np.ndarray, bias: np.ndarray, out: np.ndarray, adds: bool) -> None:
    """Write relu(result + bias) to `out` (N x H x W x C), having added what it holds if `adds`."""
    count, height, width, channels = out.shape
    rows, pixels = np.empty(POINTS * channels, f32), np.empty(6 * channels, f32)
    for n, ty, tx in np.ndindex(count, tiles.shape[1], tiles.shape[2]):
        _backward(_six(tiles[n, ty, tx], 6 * channels), _six(rows, 6 * channels), 6 * channels)
        for y in range(min(4, height - 4 * ty)):
            _backward(_six(rows[6 * y * channels :], channels), _six(pixels, channels), channels)
            for x in range(min(4, width - 4 * tx)):
                pixel, target = pixels[x * channels :], out[n, 4 * ty + y, 4 * tx + x]
                for i in range(channels):
                    value = pixel[i] + bias[i] + (target[i] if adds else f32(0))
                    target[i] = f32(0) if value < 0 else value
