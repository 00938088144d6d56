"""Reading and writing quads: four neighbouring pixels of a row, held as one 32-bit word a channel.

A thread takes one quad, so whatever belongs to a pixel is worked out once. Where rows hold whole quads, they are read
as words. At other widths the last quad of a row is short, and all are read as bytes.
"""

from typing import NamedTuple, Self

import torch
import triton
import triton.language as tl

# Kernels name these in quotes, as Triton takes any other global name for a function.
Four = tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]
Quad = tuple[tl.tensor, tl.tensor, tl.tensor]


class Layout(NamedTuple):
    """Kernels take these four arguments in this order."""

    height: int
    width: int
    channels_last: bool
    in_words: bool

    @classmethod
    def of(cls, images: torch.Tensor, channels_last: bool) -> Self:
        height, width = images.shape[2:]
        return cls(height, width, channels_last, width % 4 == 0 and images.data_ptr() % 4 == 0)

    @property
    def channels(self) -> int:
        """In a plane of the memory."""
        return 3 if self.channels_last else 1

    @property
    def quads(self) -> int:
        return self.height * -(-self.width // 4)


@triton.jit
def split(word: tl.tensor) -> "Four":
    return word & 255, (word >> 8) & 255, (word >> 16) & 255, word >> 24


@triton.jit
def pack(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    return a | (b << 8) | (c << 16) | (d << 24)


@triton.jit
def first_pixel(quad: tl.tensor, width: tl.tensor, in_words: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The number of a quad's first pixel in its image, and that pixel's column."""
    across = (width + 3) >> 2
    y = quad // across
    x = 4 * (quad - y * across)
    return 4 * quad if in_words else y * width + x, x


@triton.jit
def load_pixel(
    image: tl.tensor, pixel: tl.tensor, inside: tl.tensor, pixels: tl.tensor, channels_last: tl.constexpr
) -> "Quad":
    red = image + (3 * pixel if channels_last else pixel)
    step = 1 if channels_last else pixels
    r, g, b = tl.load(red, inside, 0), tl.load(red + step, inside, 0), tl.load(red + 2 * step, inside, 0)
    return r.to(tl.uint32), g.to(tl.uint32), b.to(tl.uint32)


@triton.jit
def load_quad(
    image: tl.tensor,
    pixel: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels_last: tl.constexpr,
    in_words: tl.constexpr,
) -> "Quad":
    """Past the end of a row stands its last pixel but one, which is the mirror image that a stencil wants."""
    if in_words:
        words = image.to(tl.pointer_type(tl.uint32)) + (3 if channels_last else 1) * (pixel >> 2)
        step = 1 if channels_last else (height * width) >> 2
        r, g, b = tl.load(words, inside, 0), tl.load(words + step, inside, 0), tl.load(words + 2 * step, inside, 0)
        if channels_last:
            r0, g0, b0, r1 = split(r)
            g1, b1, r2, g2 = split(g)
            b2, r3, g3, b3 = split(b)
            r, g, b = pack(r0, r1, r2, r3), pack(g0, g1, g2, g3), pack(b0, b1, b2, b3)
    else:
        r, g, b = load_pixel(image, pixel, inside, height * width, channels_last)
        for i in tl.static_range(1, 4):
            column = tl.where(x + i < width, x + i, tl.maximum(width - 2, 0))
            red, green, blue = load_pixel(image, pixel - x + column, inside, height * width, channels_last)
            r, g, b = r | (red << 8 * i), g | (green << 8 * i), b | (blue << 8 * i)
    return r, g, b


@triton.jit
def _results(word: tl.tensor, scale: tl.tensor, shift: tl.tensor, dtype: tl.constexpr) -> "Four":
    a, b, c, d = split(word)
    if dtype != tl.uint8:
        a, b = a.to(tl.float32) * scale + shift, b.to(tl.float32) * scale + shift
        c, d = c.to(tl.float32) * scale + shift, d.to(tl.float32) * scale + shift
    return a.to(dtype), b.to(dtype), c.to(dtype), d.to(dtype)


@triton.jit
def _side_by_side(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    """A row a quad, in which the columns of the four take turns."""
    return tl.reshape(tl.join(tl.join(a, c), tl.join(b, d)), (a.shape[0], 4 * a.numel // a.shape[0]))


@triton.jit
def store_quad(
    out: tl.tensor,
    scale: "Quad",
    shift: "Quad",
    sample: tl.tensor,
    r: tl.tensor,
    g: tl.tensor,
    b: tl.tensor,
    pixel: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels_last: tl.constexpr,
    in_words: tl.constexpr,
) -> None:
    """Levels, or normalised values if `out` holds floats. Neighbouring threads write neighbouring addresses."""
    r0, r1, r2, r3 = _results(r, scale[0], shift[0], out.dtype.element_ty)
    g0, g1, g2, g3 = _results(g, scale[1], shift[1], out.dtype.element_ty)
    b0, b1, b2, b3 = _results(b, scale[2], shift[2], out.dtype.element_ty)
    # Written as a multiple of 4, which lets the compiler store four values at once.
    pixels = 4 * ((height * width) >> 2) if in_words else height * width
    count = 4 if in_words else tl.minimum(width - x, 4)[:, None]
    image = out + sample * 3 * pixels
    if channels_last:
        # Tensors have sides that are powers of two, so the twelve values stand in a row of sixteen.
        values = _side_by_side(
            _side_by_side(r0, g1, b2, b2),
            _side_by_side(g0, b1, r3, r3),
            _side_by_side(b0, r2, g3, g3),
            _side_by_side(r1, g2, b3, b3),
        )
        column = tl.arange(0, 16)[None, :]
        tl.store(image + 3 * pixel[:, None] + column, values, inside[:, None] & (column < 3 * count))
    else:
        column = tl.arange(0, 4)[None, :]
        red, wanted = image + pixel[:, None] + column, inside[:, None] & (column < count)
        tl.store(red, _side_by_side(r0, r1, r2, r3), wanted)
        tl.store(red + pixels, _side_by_side(g0, g1, g2, g3), wanted)
        tl.store(red + 2 * pixels, _side_by_side(b0, b1, b2, b3), wanted)
