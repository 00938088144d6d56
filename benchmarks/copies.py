"""Near copies: how many are found, how many pairs are false, what a million images take, and the cost to `convert`."""

import io
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.common import main
from cgfast import open_dataset
from cgfast.bench.timing import Settings
from cgfast.data.convert import convert
from cgfast.data.copies import HASH_BYTES, copy_numbers, perceptual_hash
from cgfast.data.store import catalog
from cgfast.machine import keep_freed_memory


def half_size(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((pixels.shape[1] // 2, pixels.shape[0] // 2)))


def quality_50(pixels: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=50)
    return np.asarray(Image.open(file))


def sets_of(hashes: list[np.ndarray]) -> np.ndarray:
    return copy_numbers(np.arange(len(hashes)), np.array(hashes))


def share_found(photos: list[np.ndarray], change: Callable[[np.ndarray], np.ndarray]) -> float:
    originals, copies = np.split(sets_of([perceptual_hash(each) for each in (*photos, *map(change, photos))]), 2)
    return float((originals == copies).mean())


def parts(pixels: np.ndarray) -> Iterator[np.ndarray]:
    for cuts in (1, 2, 3):
        for band in np.array_split(pixels, cuts):
            yield from np.array_split(band, cuts, axis=1)


def false_pairs(photos: list[np.ndarray]) -> dict[str, int]:
    """A few hundred photos make too few pairs, so each also gives its quarters and ninths."""
    owners = np.arange(len(photos)).repeat(1 + 4 + 9)
    numbers = sets_of([perceptual_hash(part) for pixels in photos for part in parts(pixels)])
    unrelated = owners[:, None] < owners
    return {"pairs": int(unrelated.sum()), "false": int((unrelated & (numbers[:, None] == numbers)).sum())}


def search_seconds(photos: list[np.ndarray], count: int = 1_000_000) -> float:
    """Random crops stand in for a million photos. Many overlap, so there are copies to join."""
    random, hashes = np.random.default_rng(0), []
    for pixels in (photos[number % len(photos)] for number in range(count)):
        height, width = (random.integers(min(48, side), min(160, side) + 1) for side in pixels.shape[:2])
        top, left = random.integers(0, np.subtract(pixels.shape[:2], (height, width)) + 1)
        hashes.append(perceptual_hash(pixels[top : top + height, left : left + width]))
    start = time.perf_counter()
    sets_of(hashes)
    return round(time.perf_counter() - start, 1)


def conversion_cost(source: Path, out: Path, rounds: int) -> dict[str, float]:
    """The time with the hash over the time without it: the median of runs in pairs."""
    keep_freed_memory()  # as the command does
    seconds: dict[tuple[bool, bool], list[float]] = {}
    for _, tiles, hashed in product(range(7 * rounds), (True, False), (True, False)):
        with nullcontext() if hashed else patch.object(catalog, "perceptual_hash", lambda _: np.ones(HASH_BYTES)):
            start = time.perf_counter()
            convert(source, out, tiles=tiles, overwrite=True)
            seconds.setdefault((tiles, hashed), []).append(time.perf_counter() - start)
    names = {"default": True, "--no-tiles": False}
    ratios = {name: np.divide(seconds[tiles, True], seconds[tiles, False]) for name, tiles in names.items()}
    return {name: round(float(np.median(each)), 3) for name, each in ratios.items()}


def suite(settings: Settings, _: Namespace, folder: Path) -> dict[str, Any]:
    data = open_dataset(settings.data)
    photos = [data.image(index) for index in range(len(data))]
    changes = {"half size": half_size, "quality 50": quality_50, "both": lambda each: quality_50(half_size(each))}
    return {
        "photos": len(photos),
        "found": {name: share_found(photos, change) for name, change in changes.items()},
        "unrelated": false_pairs(photos),
        "conversion_time": conversion_cost(settings.data, folder / "x.beton", settings.rounds),
        "search_seconds_1000000": search_seconds(photos),
    }


if __name__ == "__main__":
    main(suite)
