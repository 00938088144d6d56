"""A program on the CPU: each image goes through all its steps while it is in the core's own cache."""

import numpy as np

from cgfast.kernels import cached, copy
from cgfast.manipulations.numba_backend.common import RUN, SLACK, Work, call, kernel, tile
from cgfast.manipulations.numba_backend.layouts import interleave, normalize, separate
from cgfast.manipulations.program import Primitive


@kernel
def _merge_tables(primitives: np.ndarray, tables: np.ndarray) -> None:
    """Of one sample. Tables that follow each other become one, and the earlier steps do nothing."""
    last = -1
    for step in range(len(primitives)):
        if primitives[step] == Primitive.TABLE.value and last >= 0:
            for channel in range(3):
                earlier, later = tables[last, channel], tables[step, channel]
                for level in range(256):
                    earlier[level] = later[earlier[level]]
            primitives[step] = Primitive.COPY.value
        elif primitives[step] != Primitive.COPY.value:
            last = step if primitives[step] == Primitive.TABLE.value else -1


@cached
def manipulate(
    sources: np.ndarray,
    targets: np.ndarray,
    kernels: np.ndarray,
    primitives: np.ndarray,
    tables: np.ndarray,
    weights: np.ndarray,
    noise_keys: np.ndarray,
    normalization: np.ndarray,
    height: int,
    width: int,
    channels_last: bool,
    start: int,
    stop: int,
) -> None:
    """Samples `start` to `stop`. Both batches are rows of bytes; wider target rows ask for normalised floats.

    `kernels` has the address of each primitive's, or 0 if it leaves an image as it is.
    """
    size = sources.shape[1]
    plane, item = size // 3, targets.shape[1] // size
    spare, other = np.empty(size + SLACK, np.uint8)[:size], np.empty(size + SLACK, np.uint8)[:size]
    scale, shift = tile(normalization[0]), tile(normalization[1])
    is_in_place = channels_last and 3 * width >= SLACK  # or else steps read and write only those two
    for n in range(start, stop):
        levels = sources[n]
        if not is_in_place:
            if channels_last:
                copy(levels, spare)
            else:
                interleave(levels, spare)
            levels, spare, other = spare, other, spare

        _merge_tables(primitives[n], tables[n])
        last = -1
        for step in range(primitives.shape[1]):
            if kernels[primitives[n, step]]:
                last = step
        is_written = is_in_place and item == 1 and last >= 0
        for step in range(last + 1):
            if kernels[primitives[n, step]]:
                target = targets[n] if is_written and step == last else spare
                work = Work(levels, target, height, width, tables[n, step], weights[n, step], noise_keys[n, step])
                call(kernels[primitives[n, step]], work)
                levels, spare, other = target, other, spare

        if not channels_last:
            separate(levels, targets[n] if item == 1 else spare)
            for c in range(3 if item > 1 else 0):
                out = targets[n, c * plane * item : (c + 1) * plane * item]
                normalize(spare[c * plane : (c + 1) * plane], out, np.full(RUN, scale[c]), np.full(RUN, shift[c]))
        elif item > 1:
            normalize(levels, targets[n], scale, shift)
        elif not is_written:
            copy(levels, targets[n])
