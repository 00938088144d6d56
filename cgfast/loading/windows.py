"""Where to crop. Every crop mode comes down to a window: a row of nine integers.

Cut out the box (top, left, height, width), resize it to (scaled height, scaled width), take the square at
(y, x) of that, and flip it if asked. Where the square leaves the box, the box is mirrored.
"""

import numpy as np

from cgfast.seeds import Stream, uniform

CROPS = ("resized", "native", "center", "whole")
TOP, LEFT, HEIGHT, WIDTH, SCALED_HEIGHT, SCALED_WIDTH, Y, X, FLIP = range(9)
SCALED = slice(SCALED_HEIGHT, Y)

AREA = (0.08, 1.0)
RATIO = 4 / 3
ATTEMPTS = 10
CENTER_SHARE = 224 / 256


def _windows(corners: np.ndarray, boxes: np.ndarray, scaled: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """From N x 2 arrays of (vertical, horizontal) pairs."""
    return np.hstack([corners, boxes, scaled, offsets, np.zeros((len(boxes), 1))]).astype(np.int64)


def native(shapes: np.ndarray, size: int, places: np.ndarray) -> np.ndarray:
    """Unresampled squares; `places` runs from 0 (top or left) to just under 1 (bottom or right)."""
    boxes = np.minimum(shapes, size)
    return _windows(places * (shapes - boxes + 1) // 1, boxes, boxes, -(places * (size - boxes + 1) // 1))


def scaled(shapes: np.ndarray, size: int, places: np.ndarray) -> np.ndarray:
    """Squares of the whole image, resized to a short side of size * 256 / 224; `places` runs from 0 to 1."""
    sides = round(size / CENTER_SHARE) * shapes // shapes.min(1, keepdims=True)
    return _windows(np.zeros_like(shapes), shapes, sides, np.rint(places * (sides - size)))


def square(shapes: np.ndarray, size: int) -> np.ndarray:
    """The largest central square."""
    sides = size * shapes // shapes.min(1, keepdims=True)
    return _windows(np.zeros_like(shapes), shapes, sides, np.rint((sides - size) / 2))


def whole(shapes: np.ndarray, size: int) -> np.ndarray:
    """The whole image, squeezed to a square."""
    return _windows(np.zeros_like(shapes), shapes, np.full_like(shapes, size), np.zeros_like(shapes))


def _resized(shapes: np.ndarray, size: int, seeds: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The first of ten random boxes that fits; failing that, the largest central one of an allowed shape."""
    draws = uniform(seeds, Stream.CROP_BOX, 2 * ATTEMPTS)
    areas = shapes.prod(1, keepdims=True) * (AREA[0] + (AREA[1] - AREA[0]) * draws[:, :ATTEMPTS])
    ratios = RATIO ** (2 * draws[:, ATTEMPTS:] - 1)
    tries = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], 2)))
    fits = ((tries > 0) & (tries <= shapes[:, None])).all(2)
    found = fits.any(1, keepdims=True)
    central = np.minimum(shapes, np.rint(shapes[:, ::-1] * RATIO))
    boxes = np.where(found, tries[np.arange(len(seeds)), fits.argmax(1)], central)
    corners = np.where(found, places * (shapes - boxes + 1), (shapes - boxes) / 2) // 1
    return _windows(corners, boxes, np.full_like(shapes, size), np.zeros_like(shapes))


def draw(crop: str, shapes: np.ndarray, size: int, seeds: np.ndarray, flip: bool) -> np.ndarray:
    """A window for each (height, width) in `shapes`."""
    draws = uniform(seeds, Stream.CROP, 3)
    if crop == "resized":
        windows = _resized(shapes, size, seeds, draws[:, :2])
    elif crop == "native":
        windows = native(shapes, size, draws[:, :2])
    elif crop == "whole":
        windows = whole(shapes, size)
    else:
        windows = scaled(shapes, size, np.full(shapes.shape, 0.5))
    windows[:, FLIP] = flip & (draws[:, 2] < 0.5)
    return windows


def covered(windows: np.ndarray, size: int) -> np.ndarray:
    """The (top, left, bottom, right) of the pixels that each window reads."""
    corners, boxes, sides, offsets = (windows[:, first : first + 2] for first in (TOP, HEIGHT, SCALED_HEIGHT, Y))
    scale = boxes / sides
    reach = np.maximum(scale, 1) + 1
    starts, stops = (offsets * scale - reach).clip(0, boxes), ((offsets + size) * scale + reach).clip(0, boxes)
    return np.hstack([corners + starts, corners + np.ceil(stops)]).astype(np.int64)
