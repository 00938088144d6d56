"""Choosing a back end, planning on it, and handing it the program."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from typing import Any

import torch

from cgfast.kernel_launch import triton_works
from cgfast.manipulations.arrays import NumpyArrays, Planning, TorchArrays
from cgfast.manipulations.checks import Output
from cgfast.manipulations.functions import run_functions
from cgfast.manipulations.program import Primitive, Program
from cgfast.manipulations.steps import Choices
from cgfast.normalization import normalize
from cgfast.seeds import Array

BACKENDS = ("auto", "triton", "numba", "kornia")


def _choose(backend: str, tensor: torch.Tensor) -> str:
    if backend != "auto":
        return backend
    if tensor.is_cpu:
        return "numba"
    return "triton" if tensor.is_cuda and triton_works() else "kornia"


def never_compiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.disable`, but only once something else has paid the second that importing its tracer takes."""
    disabled: list[Callable[P, R]] = []

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        if not disabled and "torch._dynamo" in sys.modules:
            disabled.append(torch.compiler.disable(function))
        return (disabled[0] if disabled else function)(*arguments, **keywords)

    return call


class OnDevice:
    """Runs a `Planning` where its inputs are: on NumPy for the CPU, as one Triton kernel, or else on torch."""

    def __init__(self, planning: Planning, backend: str = "auto") -> None:
        self._planning, self._backend = planning, backend
        self._forms: dict[tuple[torch.device, int], Callable[..., tuple[Array, ...]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_forms": {}}  # a kernel cannot be pickled

    def __call__(self, *inputs: torch.Tensor) -> tuple[Array, ...]:
        if inputs[0].is_cpu:
            return self._planning(NumpyArrays(), *(each.detach().numpy() for each in inputs))
        key = inputs[0].device, len(inputs)
        if key not in self._forms:
            self._forms[key] = self._form_for(inputs)
        return self._forms[key](*inputs)

    def _form_for(self, inputs: tuple[torch.Tensor, ...]) -> Callable[..., tuple[Array, ...]]:
        if inputs[0].is_cuda and _choose(self._backend, inputs[0]) == "triton":
            from cgfast.manipulations.triton_backend.planning import PlanningKernel

            with suppress(TypeError, AttributeError):  # a user's manipulation does what only real arrays can
                return PlanningKernel(self._planning, inputs)
        return partial(self._planning, TorchArrays(inputs[0].device))


def execute(
    images: torch.Tensor, arrays: Sequence[Array], choices: Sequence[Choices], output: Output, backend: str
) -> torch.Tensor:
    """Carry out the arrays of a program whose steps choose from `choices`: a new tensor in the same memory layout."""
    if not len(images):
        return images.to(output.dtype, copy=True)
    channels_last = images.stride(1) == 1
    images = images.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    run = import_module(f"cgfast.manipulations.{_choose(backend, images)}_backend").run
    program, start = Program._make([*arrays, tuple(each.kinds for each in choices)]), 0
    for step, kinds in enumerate(program.kinds):
        if Primitive.FUNCTION in kinds:
            images, start = run(images, program.part(slice(start, step + 1)), channels_last, Output()), step + 1
            primitives, weights = (torch.as_tensor(part[:, step]) for part in (program.primitives, program.weights))
            run_functions(images, choices[step].manipulations, primitives, weights)
    if start < len(choices):
        return run(images, program.part(slice(start, None)) if start else program, channels_last, output)
    return images if output.dtype == torch.uint8 else normalize(images, *output)
