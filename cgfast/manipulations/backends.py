"""Choosing a back end and handing it a program."""

from functools import cache
from importlib import import_module

import torch

from cgfast.manipulations.program import Program
from cgfast.terminal import note

BACKENDS = ("auto", "triton", "numba", "kornia")


@cache
def _triton_works() -> bool:
    try:
        import_module("triton").runtime.driver.active.get_current_target()  # builds Triton's launcher
    except Exception as error:  # not installed, no C compiler, no Python headers: each fails in its own way
        note(f"Triton does not work here ({str(error).strip()[:200]}); manipulating with Kornia, which is slower")
        return False
    return True


def execute(
    images: torch.Tensor, program: Program, dtype: torch.dtype = torch.uint8, backend: str = "auto"
) -> torch.Tensor:
    """A new tensor in the same memory layout; a floating-point `dtype` asks for normalised values."""
    if backend == "auto":
        backend = "numba" if images.is_cpu else "triton" if images.is_cuda and _triton_works() else "kornia"
    if not len(images):
        return images.to(dtype, copy=True)
    channels_last = images.stride(1) == 1
    images = images.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    return import_module(f"cgfast.manipulations.{backend}_backend").run(images, program, channels_last, dtype)
