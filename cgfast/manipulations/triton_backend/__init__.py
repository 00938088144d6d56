"""The primitives on CUDA, in passes that read uint8 once and write the result, normalised and cast if asked.

A step that needs other pixels than its own starts a pass, and the steps that follow it join in. Tables made from a
whole image, and the wide blur, take one launch more before that pass.
"""

from functools import cache

import torch
import triton

from cgfast.errors import CgfastError
from cgfast.kernel_launch import on_device_of
from cgfast.manipulations.program import Kinds, Primitive, Program
from cgfast.manipulations.triton_backend.gaussian import blur
from cgfast.manipulations.triton_backend.one_pass import run_pass
from cgfast.manipulations.triton_backend.quads import Layout
from cgfast.manipulations.triton_backend.statistics import make_tables

_POINTWISE = {Primitive.COPY, Primitive.TABLE, Primitive.COLOUR, Primitive.NOISE}


@cache
def _passes(kinds: tuple[Kinds, ...]) -> list[range]:
    starts = [step for step, each in enumerate(kinds) if not step or not each <= _POINTWISE]
    return list(map(range, starts, [*starts[1:], len(kinds)]))


def run(images: torch.Tensor, program: Program, channels_last: bool, dtype: torch.dtype) -> torch.Tensor:
    if not images.is_cuda and not triton.knobs.runtime.interpret:
        raise CgfastError(f"the triton back end needs CUDA (or TRITON_INTERPRET=1); the images are on {images.device}")
    program = Program._make([*(torch.as_tensor(part).contiguous() for part in program[:4]), program.kinds])
    layout = Layout.of(images, channels_last)
    with on_device_of(images):
        for steps in _passes(program.kinds):
            make_tables(images, layout, program, steps.start)
            blurs = Primitive.GAUSSIAN in program.kinds[steps.start]
            blurred = blur(images, layout, program, steps.start) if blurs else None
            is_last = steps.stop == len(program.kinds)
            images = run_pass(images, blurred, layout, program, steps, dtype if is_last else torch.uint8)
    return images
