"""JPEG's loss in two parts, bit for bit as libjpeg has it. One launch turns images into the planes of Y, Cb and Cr that
a decoder would get, and the pass after it makes pixels of those.

Eight tensors hold the eight values of a block's rows, so that a thread does a whole transform by itself.
"""

from functools import cache

import torch
import triton
import triton.language as tl

from cgfast.data.jpeg import cosines
from cgfast.data.jpeg.quality import STEPS_BY_QUALITY
from cgfast.manipulations.program import WEIGHTS, Primitive, Program
from cgfast.manipulations.triton_backend.quads import Layout, Quad, load_pixel

WARPS = 4
BLOCKS = 4 * WARPS  # a program; one row of one block a thread

Eight = tuple[tl.tensor, ...]

_JPEG, _WEIGHTS = tl.constexpr(int(Primitive.JPEG)), tl.constexpr(WEIGHTS)
_ONE, _BITS, _EXTRA_BITS = map(tl.constexpr, (cosines.ONE, cosines.BITS, cosines.EXTRA_BITS))
# Both matrices are symmetric, and so serve both ways.
_E00, _E01, _E10, _E11 = (tl.constexpr(weight) for row in cosines.EVEN[:2] for weight in row[2:])
(_O00, _O01, _O02, _O03), (_, _O11, _O12, _O13), (_, _, _O22, _O23), (_, _, _, _O33) = (
    map(tl.constexpr, row) for row in cosines.ODD
)


@triton.jit
def _odd(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> "Eight":
    return (
        a * _O00 + b * _O01 + c * _O02 + d * _O03,
        a * _O01 + b * _O11 + c * _O12 + d * _O13,
        a * _O02 + b * _O12 + c * _O22 + d * _O23,
        a * _O03 + b * _O13 + c * _O23 + d * _O33,
    )


@triton.jit
def _rounded(values: "Eight", shift: tl.constexpr) -> "Eight":
    results = ()
    for i in tl.static_range(8):
        results = results + (((values[i] >> shift - 1) + 1) >> 1,)  # noqa: RUF005 (Triton has no stars)
    return results


@triton.jit
def _to_frequencies(x: "Eight", shift: tl.constexpr) -> "Eight":
    a, b, c, d = x[0] + x[7], x[1] + x[6], x[2] + x[5], x[3] + x[4]
    f1, f3, f5, f7 = _odd(x[0] - x[7], x[1] - x[6], x[2] - x[5], x[3] - x[4])
    f2, f6 = (a - d) * _E00 + (b - c) * _E10, (a - d) * _E01 + (b - c) * _E11
    return _rounded(((a + b + c + d) * _ONE, f1, f2, f3, (a - b - c + d) * _ONE, f5, f6, f7), shift)


@triton.jit
def _to_places(f: "Eight", shift: tl.constexpr) -> "Eight":
    outer, inner = f[2] * _E00 + f[6] * _E01, f[2] * _E10 + f[6] * _E11
    total, difference = (f[0] + f[4]) * _ONE, (f[0] - f[4]) * _ONE
    a, b, c, d = total + outer, difference + inner, difference - inner, total - outer
    p, q, r, s = _odd(f[1], f[3], f[5], f[7])
    return _rounded((a + p, b + q, c + r, d + s, d - s, c - r, b - q, a - p), shift)


@triton.jit
def _transposed(x: "Eight", blocks: tl.constexpr) -> "Eight":
    """Each tensor is 8 x blocks, and its first axis changes places with that of the eight."""
    evens = tl.join(tl.join(x[0], x[4]), tl.join(x[2], x[6]))
    odds = tl.join(tl.join(x[1], x[5]), tl.join(x[3], x[7]))
    whole = tl.permute(tl.reshape(tl.join(evens, odds), (8, blocks, 8)), (2, 1, 0))
    evens, odds = tl.split(tl.reshape(whole, (8, blocks, 2, 2, 2)))
    pair_0, pair_2 = tl.split(evens)
    pair_1, pair_3 = tl.split(odds)
    y0, y4 = tl.split(pair_0)
    y1, y5 = tl.split(pair_1)
    y2, y6 = tl.split(pair_2)
    y3, y7 = tl.split(pair_3)
    return y0, y1, y2, y3, y4, y5, y6, y7


@triton.jit
def _quantised(eighths: tl.tensor, step: tl.tensor) -> tl.tensor:
    """The nearest multiple of the step, with halves away from zero. Half a unit keeps a fast division exact."""
    count = ((((tl.abs(eighths) + 4 * step) >> 3).to(tl.float32) + 0.5) / step.to(tl.float32)).to(tl.int32)
    return tl.where(eighths < 0, -count, count) * step


@triton.jit(do_not_specialize=["step", "height", "width"])
def compress(
    images: tl.tensor,
    planes: tl.tensor,
    primitives: tl.tensor,
    weights: tl.tensor,
    steps_by_quality: tl.tensor,
    step: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels_last: tl.constexpr,
    all_steps: tl.constexpr,
    blocks: tl.constexpr,
) -> None:
    """A program takes some blocks of one plane. Halved chroma fills the start of its plane, in shorter rows."""
    programs = (((height + 7) >> 3) * ((width + 7) >> 3) - 1) // blocks + 1
    plane, first = (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs * blocks
    sample, component = plane // 3, (plane % 3).to(tl.int32)
    row = sample * all_steps + step
    halved = ((component > 0) & (tl.load(weights + row * _WEIGHTS + 1) < 1)).to(tl.int32)
    own_height, own_width = (height + halved) >> halved, (width + halved) >> halved
    across = (own_width + 7) >> 3
    if (tl.load(primitives + row) == _JPEG) & (first < across * ((own_height + 7) >> 3)):
        block, line = first + tl.arange(0, blocks)[None, :], tl.arange(0, 8)[:, None]
        y, left = 8 * (block // across) + line, 8 * (block % across)
        for_red = tl.where(component == 0, 19595, tl.where(component == 1, -11059, 32768))
        for_green = tl.where(component == 0, 38470, tl.where(component == 1, -21709, -27439))
        for_blue = tl.where(component == 0, 7471, tl.where(component == 1, 32768, -5329))
        offset = tl.where(component == 0, 32768, (128 << 16) + 32767)

        # Past the image, libjpeg repeats the last column of pixels, but the last row of samples.
        image, top = images + sample * (3 * height * width), tl.minimum(y, own_height - 1) << halved
        levels = ()
        for i in tl.static_range(8):
            total, corner = tl.zeros((8, blocks), tl.int32), 0
            while corner <= 3 * halved:
                x = tl.minimum(((left + i) << halved) + (corner & 1), width - 1)
                pixel = tl.minimum(top + (corner >> 1), height - 1) * width + x
                r, g, b = load_pixel(image, pixel, pixel >= 0, height * width, channels_last)
                total += (
                    r.to(tl.int32) * for_red + g.to(tl.int32) * for_green + b.to(tl.int32) * for_blue + offset
                ) >> 16
                corner += 1
            levels = levels + (((total + halved * (1 + i % 2)) >> 2 * halved) - 128,)  # noqa: RUF005

        columns = _transposed(_to_frequencies(levels, _BITS - _EXTRA_BITS), blocks)
        eighths = _to_frequencies(columns, _BITS + _EXTRA_BITS)
        quality = tl.minimum(tl.maximum(tl.load(weights + row * _WEIGHTS).to(tl.int32), 1), 100)
        table = steps_by_quality + 64 * (2 * (quality - 1) + tl.minimum(component, 1)) + line
        kept = ()
        for i in tl.static_range(8):
            kept = kept + (_quantised(eighths[i], tl.load(table + 8 * i).to(tl.int32)),)  # noqa: RUF005
        decoded = _to_places(_transposed(_to_places(kept, _BITS - _EXTRA_BITS), blocks), _BITS + _EXTRA_BITS + 3)

        out = planes + plane * (height * width) + (y * own_width + left)
        for i in tl.static_range(8):
            level = tl.minimum(tl.maximum(decoded[i] + 128, 0), 255).to(tl.uint8)
            tl.store(out + i, level, (y < own_height) & (left + i < own_width))


@triton.jit
def _chroma(
    plane: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    keeps: tl.tensor,
) -> tl.tensor:
    """At one pixel, less 128. Halved, it has three parts of the nearer sample and one of the other, each way."""
    if keeps:
        level = tl.load(plane + (y * width + x), inside, 0).to(tl.int32)
    else:
        rows, columns, reach = (height + 1) >> 1, (width + 1) >> 1, (width > 4).to(tl.int32)
        near, own = (y >> 1) * columns, x >> 1
        far = tl.minimum(tl.maximum((y >> 1) + reach * (2 * (y & 1) - 1), 0), rows - 1) * columns
        other = tl.minimum(tl.maximum(own + reach * (2 * (x & 1) - 1), 0), columns - 1)
        level = 9 * tl.load(plane + (near + own), inside, 0).to(tl.int32) + 8 - (x & 1)
        level += 3 * tl.load(plane + (far + own), inside, 0).to(tl.int32)
        level += 3 * tl.load(plane + (near + other), inside, 0).to(tl.int32)
        level = (level + tl.load(plane + (far + other), inside, 0).to(tl.int32)) >> 4
    return level - 128


@triton.jit
def _byte(level: tl.tensor, place: tl.tensor) -> tl.tensor:
    return (tl.minimum(tl.maximum(level, 0), 255) << 8 * place).to(tl.uint32)


@triton.jit
def decoded_quad(
    planes: tl.tensor,
    weights: tl.tensor,
    pixel: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> "Quad":
    keeps, y = tl.load(weights + 1) >= 1, pixel // width
    r = tl.zeros(pixel.shape, tl.uint32)
    g, b = r, r
    for i in tl.range(4, loop_unroll_factor=1):
        column = tl.minimum(x + i, width - 1)
        luma = tl.load(planes + (y * width + column), inside, 0).to(tl.int32)
        blue = _chroma(planes + height * width, y, column, inside, height, width, keeps)
        red = _chroma(planes + 2 * height * width, y, column, inside, height, width, keeps)
        r |= _byte(luma + ((91881 * red + 32768) >> 16), i)
        g |= _byte(luma + ((32768 - 22554 * blue - 46802 * red) >> 16), i)
        b |= _byte(luma + ((116130 * blue + 32768) >> 16), i)
    return r, g, b


@cache
def _steps_on(device: torch.device) -> torch.Tensor:
    return torch.from_numpy(STEPS_BY_QUALITY).to(device, non_blocking=True)


def write_planes(images: torch.Tensor, out: torch.Tensor, layout: Layout, program: Program, step: int) -> None:
    blocks = -(-layout.height // 8) * -(-layout.width // 8)
    compress[(len(images) * 3 * -(-blocks // BLOCKS),)](
        images,
        out,
        program.primitives,
        program.weights,
        _steps_on(images.device),
        step,
        *layout[:3],
        all_steps=len(program.kinds),
        blocks=BLOCKS,
        num_warps=WARPS,
    )
