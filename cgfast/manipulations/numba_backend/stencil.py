"""The symmetric 3 x 3 filter on the CPU."""

from typing import Any

import numpy as np
from numpy import float32 as f32

from cgfast.kernels import cached, copy
from cgfast.manipulations.numba_backend.common import Scalar, Work, kernel, to_level


@kernel
def _stencil_value(centre: Scalar, edges: Scalar, corners: Scalar, weights: Any) -> Scalar:
    value = f32(centre)
    smooth = np.rint(weights[0] * value + weights[1] * f32(np.uint16(edges)) + weights[2] * f32(np.uint16(corners)))
    return to_level(value + weights[3] * (smooth - value))


@kernel
def _stencil_run(up: np.ndarray, row: np.ndarray, down: np.ndarray, target: np.ndarray, weights: Any) -> None:
    """All but the first and last pixel of `target`; the rows may run on into the next ones."""
    for i in range(len(target) - 6):
        edges = up[i + 3] + down[i + 3] + row[i] + row[i + 6]
        target[i + 3] = _stencil_value(row[i + 3], edges, up[i] + up[i + 6] + down[i] + down[i + 6], weights)


@kernel
def _stencil(source: np.ndarray, target: np.ndarray, height: int, width: int, all_weights: np.ndarray) -> None:
    weights = all_weights[0], all_weights[1], all_weights[2], all_weights[3]
    keep_border = all_weights[4] != 0
    line = 3 * width
    last = (height - 1) * line
    inward_y, inward_x = min(line, last), min(3, line - 3)
    if height > 2:
        _stencil_run(source, source[line:], source[2 * line :], target[line:last], weights)
    for start, mirrored in ((0, inward_y), (last, last - inward_y)):
        if keep_border:
            copy(source[start : start + line], target[start:])
        else:
            _stencil_run(source[mirrored:], source[start:], source[mirrored:], target[start : start + line], weights)
    for y in range(height):
        up, down = -line if y else inward_y, line if y < height - 1 else -inward_y
        for first, side in ((y * line, inward_x), (y * line + line - 3, -inward_x)):
            for i in range(first, first + 3):
                if keep_border:
                    target[i] = source[i]
                else:
                    edges = source[i + up] + source[i + down] + np.uint16(2) * source[i + side]
                    corners = np.uint16(2) * (source[i + up + side] + source[i + down + side])
                    target[i] = _stencil_value(source[i], edges, corners, weights)


@cached
def run(work: Work) -> None:
    _stencil(work.source, work.target, work.height, work.width, work.weights)
