"""One pass over a batch. A program takes quads of one image, so all its threads take the same branches."""

from collections.abc import Iterable
from functools import cache

import torch
import triton
import triton.language as tl

from cgfast.manipulations.checks import Output
from cgfast.manipulations.program import WEIGHTS, Kinds, Primitive, Program
from cgfast.manipulations.triton_backend.jpeg import decoded_quad
from cgfast.manipulations.triton_backend.primitives import add_noise, colour, look_up, stencil
from cgfast.manipulations.triton_backend.quads import Layout, Quad, first_pixel, load_quad, store_quad

WARPS = 8
QUADS_PER_BLOCK = 32 * WARPS  # one a thread

_WEIGHTS = tl.constexpr(WEIGHTS)


def _mask(primitives: Iterable[Primitive]) -> int:
    return sum(1 << primitive for primitive in primitives)


_LOOKS_UP = tl.constexpr(_mask([Primitive.TABLE, Primitive.EQUALIZE, Primitive.CONTRAST]))
_STENCIL = tl.constexpr(_mask([Primitive.STENCIL]))
_COLOUR = tl.constexpr(_mask([Primitive.COLOUR]))
_NOISE = tl.constexpr(_mask([Primitive.NOISE]))
_READY = tl.constexpr(_mask([Primitive.GAUSSIAN, Primitive.MEDIAN, Primitive.RESAMPLE]))
_JPEG = tl.constexpr(_mask([Primitive.JPEG]))


@triton.jit
def _pointwise(
    r: tl.tensor,
    g: tl.tensor,
    b: tl.tensor,
    quad: tl.tensor,
    kind: tl.tensor,
    tables: tl.tensor,
    weights: tl.tensor,
    noise_key: tl.tensor,
    kinds: tl.constexpr,
) -> "Quad":
    """`kind` is the sample's primitive as a mask. Only the branches for `kinds` are compiled."""
    if _LOOKS_UP & kinds and (kind & _LOOKS_UP) != 0:
        r, g, b = look_up(r, tables), look_up(g, tables + 256), look_up(b, tables + 512)
    if _COLOUR & kinds and kind == _COLOUR:
        r, g, b = colour(r, g, b, weights)
    if _NOISE & kinds and kind == _NOISE:
        key = tl.load(noise_key)
        r = add_noise(r, tl.load(weights), key, 3 * quad)
        g = add_noise(g, tl.load(weights + 1), key, 3 * quad + 1)
        b = add_noise(b, tl.load(weights + 2), key, 3 * quad + 2)
    return r, g, b


@triton.jit(do_not_specialize=["first", "height", "width"])
def manipulate(
    images: tl.tensor,
    prepared: tl.tensor,
    out: tl.tensor,
    primitives: tl.tensor,
    tables: tl.tensor,
    weights: tl.tensor,
    noise_keys: tl.tensor,
    scale: "Quad",
    shift: "Quad",
    first: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels_last: tl.constexpr,
    in_words: tl.constexpr,
    all_steps: tl.constexpr,
    steps: tl.constexpr,
    kinds: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Do `steps` of a program's `all_steps`, from `first` on. All but that one are pointwise."""
    quads = height * ((width + 3) >> 2)
    blocks = (quads + block - 1) // block
    sample = (tl.program_id(0) // blocks).to(tl.int64)
    quad = tl.program_id(0) % blocks * block + tl.arange(0, block)
    inside = quad < quads
    pixel, x = first_pixel(quad, width, in_words)

    row = sample * all_steps + first
    kind = 1 << tl.load(primitives + row)
    if (_READY | _JPEG) & kinds and (kind & (_READY | _JPEG)) != 0:
        images = prepared
    image = images + sample * (3 * height * width)
    if _STENCIL & kinds and kind == _STENCIL:
        r, g, b = stencil(weights + row * _WEIGHTS, image, pixel, x, inside, height, width, channels_last, in_words)
    elif _JPEG & kinds and kind == _JPEG:
        r, g, b = decoded_quad(image, weights + row * _WEIGHTS, pixel, x, inside, height, width)
    else:
        r, g, b = load_quad(image, pixel, x, inside, height, width, channels_last, in_words)
    for _ in tl.static_range(steps):
        kind = 1 << tl.load(primitives + row)
        r, g, b = _pointwise(r, g, b, quad, kind, tables + row * 768, weights + row * _WEIGHTS, noise_keys + row, kinds)
        row += 1
    store_quad(out, scale, shift, sample, r, g, b, pixel, x, inside, height, width, channels_last, in_words)


@cache
def _branches(kinds: tuple[Kinds, ...]) -> int:
    """The same mask for all steps that need the same code, so that they share one compiled kernel."""
    mask = _mask(frozenset().union(*kinds) - {Primitive.COPY, Primitive.FUNCTION})
    for alike in (_LOOKS_UP.value, _READY.value):
        mask |= alike if mask & alike else 0
    return mask


def run_pass(
    images: torch.Tensor,
    prepared: torch.Tensor,
    layout: Layout,
    program: Program,
    steps: range,
    output: Output,
) -> torch.Tensor:
    out = torch.empty_like(images, dtype=output.dtype)
    blocks = -(-layout.quads // QUADS_PER_BLOCK)
    manipulate[(len(images) * blocks,)](
        images,
        prepared,
        out,
        *program[:4],
        *output.normalization,
        steps.start,
        *layout,
        all_steps=len(program.kinds),
        steps=len(steps),
        kinds=_branches(program.kinds[steps.start : steps.stop]),
        block=QUADS_PER_BLOCK,
        num_warps=WARPS,
    )
    return out
