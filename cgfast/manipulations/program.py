"""The few primitives that back ends execute, and a batch's worth of their arguments."""

from enum import IntEnum
from typing import NamedTuple

from cgfast.seeds import Array

WEIGHTS = 5
MOST_PARAMETERS = 3
MOST_RADIUS = 28
MOST_SCALE = 2
WEIGHT_BITS = 22  # after the point, in Pillow's resizing
GREY = (0.2989, 0.587, 0.114)


class Primitive(IntEnum):
    """Each result is rounded and clamped to whole grey levels."""

    COPY = 0
    TABLE = 1
    """out = tables[channel, x]"""
    EQUALIZE = 2
    """A table that the back end makes from each channel's histogram."""
    STENCIL = 3
    """Weights (centre, edge, corner, amount, keep_border): out = x + amount * (round(3x3 sum) - x).

    The border is mirrored, or left as it is when keep_border is 1."""
    COLOUR = 4
    """Weights (saturation, hue): blend with grey, then turn the hue by a fraction of the circle."""
    NOISE = 5
    """Weights (red, green, blue): add normal noise with these standard deviations."""
    CONTRAST = 6
    """Weights (factor,): a table that the back end makes, out = floor(factor * x + (1 - factor) * mean grey)."""
    GAUSSIAN = 7
    """Weights (sigma, radius): blur, with the border mirrored as often as the radius needs."""
    JPEG = 8
    """Weights (quality, keeps_chroma): what libjpeg gives after compressing, at 4:2:0 or, given 1, at 4:4:4."""
    MEDIAN = 9
    """Weights (size,): of each channel in a square of 3, 5 or 7, with the border repeated."""
    RESAMPLE = 10
    """Weights (scale, is_bicubic): Pillow's resizing, to sides of floor(scale * side + 0.5) and back."""
    FUNCTION = 11
    """Weights (three parameters, the manipulation's number in its step). Back ends leave the image as it is."""


Kinds = frozenset[Primitive]


class Program(NamedTuple):
    """S steps for each of N samples. Torch tensors on the batch's device; for the CPU, NumPy arrays will do too."""

    primitives: Array
    """int32, N x S."""
    tables: Array
    """uint8, N x S x 3 x 256; back ends may overwrite those of the primitives whose tables they make."""
    weights: Array
    """float32, N x S x WEIGHTS."""
    noise_keys: Array
    """int64, N x S."""
    kinds: tuple[Kinds, ...]
    """The primitives that each step can hold, which the host knows without asking the device."""

    def part(self, steps: slice) -> "Program":
        return Program._make([*(array[:, steps] for array in self[:4]), self.kinds[steps]])
