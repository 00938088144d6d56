"""Choosing a back end and handing it a program."""

from importlib import import_module
from importlib.util import find_spec

import torch

from cgfast.manipulations.program import Program

BACKENDS = ("auto", "triton", "numba", "kornia")


def execute(
    images: torch.Tensor, program: Program, dtype: torch.dtype = torch.uint8, backend: str = "auto"
) -> torch.Tensor:
    """A new tensor in the same memory layout; a floating-point `dtype` asks for normalised values."""
    if backend == "auto":
        backend = "numba" if images.is_cpu else "triton" if images.is_cuda and find_spec("triton") else "kornia"
    if not len(images):
        return images.to(dtype, copy=True)
    channels_last = images.stride(1) == 1
    images = images.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    return import_module(f"cgfast.manipulations.{backend}_backend").run(images, program, channels_last, dtype)
