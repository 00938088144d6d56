"""The primitives on CUDA, in passes that read uint8 once and write the result, normalised and cast if asked.

A step that needs other pixels than its own starts a pass, and the steps that follow it join in. Tables made from a
whole image, and the primitives that reach further than a pixel's neighbours, take one launch more before that pass.
"""

from functools import cache

import torch
import triton

from cgfast.errors import CgfastError
from cgfast.kernel_launch import on_device_of
from cgfast.manipulations.checks import Output
from cgfast.manipulations.program import Kinds, Primitive, Program
from cgfast.manipulations.triton_backend.gaussian import write_blurred
from cgfast.manipulations.triton_backend.jpeg import write_planes
from cgfast.manipulations.triton_backend.median import write_medians
from cgfast.manipulations.triton_backend.one_pass import run_pass
from cgfast.manipulations.triton_backend.quads import Layout
from cgfast.manipulations.triton_backend.resample import write_resampled
from cgfast.manipulations.triton_backend.statistics import make_tables

_POINTWISE = {Primitive.COPY, Primitive.TABLE, Primitive.COLOUR, Primitive.NOISE, Primitive.FUNCTION}
# Each writes its own samples of one batch, which the pass then reads.
_PREPARE = {
    Primitive.GAUSSIAN: write_blurred,
    Primitive.JPEG: write_planes,
    Primitive.MEDIAN: write_medians,
    Primitive.RESAMPLE: write_resampled,
}


@cache
def _passes(kinds: tuple[Kinds, ...]) -> list[range]:
    starts = [step for step, each in enumerate(kinds) if not step or not each <= _POINTWISE]
    return list(map(range, starts, [*starts[1:], len(kinds)]))


def run(images: torch.Tensor, program: Program, channels_last: bool, output: Output) -> torch.Tensor:
    if not images.is_cuda and not triton.knobs.runtime.interpret:
        raise CgfastError(f"the triton back end needs CUDA (or TRITON_INTERPRET=1); the images are on {images.device}")
    program = Program._make([*(torch.as_tensor(part).contiguous() for part in program[:4]), program.kinds])
    layout = Layout.of(images, channels_last)
    with on_device_of(images):
        for steps in _passes(program.kinds):
            make_tables(images, layout, program, steps.start)
            needed = sorted(program.kinds[steps.start] & _PREPARE.keys())
            prepared = torch.empty_like(images) if needed else images
            for primitive in needed:
                _PREPARE[primitive](images, prepared, layout, program, steps.start)
            is_last = steps.stop == len(program.kinds)
            images = run_pass(images, prepared, layout, program, steps, output if is_last else Output())
    return images
