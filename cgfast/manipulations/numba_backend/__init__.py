"""Runs the CPU kernels over a batch, on as many threads as torch is set to use."""

from functools import cache
from typing import Any

import numpy as np
import torch

from cgfast.errors import CgfastError
from cgfast.machine import Recycler, spread
from cgfast.manipulations.checks import Output
from cgfast.manipulations.numba_backend import (
    colour,
    gaussian,
    jpeg,
    lookup,
    median,
    noise,
    resample,
    statistics,
    stencil,
)
from cgfast.manipulations.numba_backend.batch import manipulate
from cgfast.manipulations.numba_backend.common import address_of
from cgfast.manipulations.program import Kinds, Primitive, Program

CHUNK_BYTES = 1 << 20  # less is not worth a call; with more, threads end further apart

_outputs = Recycler(keep=2)
_KERNELS = {
    Primitive.TABLE: lookup.run,
    Primitive.EQUALIZE: statistics.equalize,
    Primitive.STENCIL: stencil.run,
    Primitive.COLOUR: colour.run,
    Primitive.NOISE: noise.run,
    Primitive.CONTRAST: statistics.contrast,
    Primitive.GAUSSIAN: gaussian.run,
    Primitive.JPEG: jpeg.run,
    Primitive.MEDIAN: median.run,
    Primitive.RESAMPLE: resample.run,
}


@cache
def _addresses(kinds: tuple[Kinds, ...]) -> np.ndarray:
    used = frozenset().union(*kinds) & _KERNELS.keys()
    return np.array([address_of(_KERNELS[primitive]) if primitive in used else 0 for primitive in Primitive])


def run(images: torch.Tensor, program: Program, channels_last: bool, output: Output) -> torch.Tensor:
    if not images.is_cpu:
        raise CgfastError(f"the numba back end runs on the CPU, but the images are on {images.device}")
    (count, _, height, width), dtype = images.shape, output.dtype
    written = torch.float32 if dtype == torch.float16 else dtype  # Numba has no float16 on the CPU
    source = (images.permute(0, 2, 3, 1) if channels_last else images).numpy().reshape(count, -1)
    target = _outputs.take(source.size * written.itemsize).reshape(count, -1)

    arguments: list[Any] = [source, target, _addresses(program.kinds), *map(np.ascontiguousarray, program[:4])]
    arguments += [np.array(output.normalization, np.float32), height, width, channels_last]
    chunk = max(1, CHUNK_BYTES // source.shape[1])
    spread(
        lambda n: manipulate(*arguments, n * chunk, min((n + 1) * chunk, count)),
        -(-count // chunk),
        torch.get_num_threads(),
    )

    out = torch.from_numpy(np.reshape(target, -1)).view(written).to(dtype)
    return out.view(count, height, width, 3).permute(0, 3, 1, 2) if channels_last else out.view(images.shape)
