"""Runs the CPU kernels over a batch, on as many threads as torch is set to use."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch

from cgfast.errors import CgfastError
from cgfast.machine import Recycler
from cgfast.manipulations.numba_kernels import manipulate
from cgfast.manipulations.program import Program

MIN_CHUNK_BYTES = 1 << 20  # less work than this is not worth handing to another thread

_outputs = Recycler(keep=2)


@lru_cache(maxsize=1)
def _pool(threads: int, pid: int) -> ThreadPoolExecutor:
    """The process id is in the key because threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix="cgfast-kernel")


def run(images: torch.Tensor, program: Program, channels_last: bool, dtype: torch.dtype) -> torch.Tensor:
    if not images.is_cpu:
        raise CgfastError(f"the numba back end runs on the CPU, but the images are on {images.device}")
    count, _, height, width = images.shape
    written = torch.float32 if dtype == torch.float16 else dtype  # Numba has no float16 on the CPU
    source = (images.permute(0, 2, 3, 1) if channels_last else images).numpy().reshape(count, -1)
    target = _outputs.take(source.size * written.itemsize).reshape(count, -1)

    arrays = [np.asarray(part) for part in program]
    threads = torch.get_num_threads()
    chunk = max(-(-count // (4 * threads)), MIN_CHUNK_BYTES // source.shape[1])
    starts = iter(range(0, count, chunk))

    def work() -> None:
        for start in starts:
            manipulate(source, target, *arrays, height, width, channels_last, start, min(start + chunk, count))

    helpers = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(min(threads, -(-count // chunk)) - 1)]
    work()
    for helper in helpers:
        helper.result()

    out = torch.from_numpy(np.reshape(target, -1)).view(written).to(dtype)
    return out.view(count, height, width, 3).permute(0, 3, 1, 2) if channels_last else out.view(images.shape)
