"""How large an image may be. Every reader checks this from the header, before it takes memory."""

from collections.abc import Callable

from cgfast.errors import BadImageError

MAX_PIXELS = 200_000_000
MAX_SIDE = 65_535

Reserve = Callable[[int], None]
"""Is told how many bytes a decoding will take at its peak."""


def check_size(width: int, height: int, max_side: int = MAX_SIDE) -> None:
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > max_side:
        raise BadImageError(f"{width}x{height} is outside the limits of 200 megapixels and {max_side:,} a side")


def admit(width: int, height: int, reserve: Reserve, bytes_per_pixel: int) -> None:
    check_size(width, height)
    reserve(bytes_per_pixel * width * height)
