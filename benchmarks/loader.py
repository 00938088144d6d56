"""`cgfast bench loader`, then small crops, large photos, one thread, a cold disk, start-up, memory and the GIL."""

import os
import shutil
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
from PIL import Image

from benchmarks.common import main, python
from cgfast import Loader, open_dataset
from cgfast.bench import loader
from cgfast.bench.images import scratch_images
from cgfast.bench.timing import Settings, race
from cgfast.data.convert import convert

FIRST_BATCH = """
import sys, time, torch, cgfast
start = time.perf_counter()
next(iter(cgfast.Loader(sys.argv[1], device="cpu")))
print(time.perf_counter() - start)
"""


def large_photos(settings: Settings, files: list[Path], folder: Path) -> list[dict[str, Any]]:
    """12-megapixel mosaics of real photos, so that they have a photo's detail a pixel."""
    (folder / "images").mkdir(parents=True)
    for number in range(16):
        mosaic = Image.new("RGB", (4000, 3000))
        for place in range(100):
            mosaic.paste(Image.open(files[(31 * number + place) % len(files)]), (place % 10 * 400, place // 10 * 300))
        mosaic.save(folder / f"images/{number}.jpg", quality=92)
    cases = loader.cases(
        replace(settings, batch_size=4), folder, sorted((folder / "images").iterdir()), ("resized", "native")
    )
    return [case | {"case": f"12 megapixels, batch 4: {case['case']}"} for case in cases]


def cold_disk(settings: Settings, tiled: Path, folder: Path) -> dict[str, Any]:
    copies = [shutil.copy(tiled, folder / f"copy{number}.beton") for number in range(6)]
    os.sync()

    def epoch(cold: bool) -> float:
        for copy in copies if cold else ():
            with Path(copy).open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        return sum(len(batch.images) for batch in Loader(copies, device="cpu", cache=False)) / (
            time.perf_counter() - start
        )

    return race(
        "first epoch", {"cgfast, cold": lambda: epoch(True), "cgfast, warm": lambda: epoch(False)}, settings.rounds
    )


def memory_mb(tiled: Path) -> dict[int, int]:
    batches, found = Loader(tiled, device="cpu"), {}
    for epoch in range(1, 101):
        for _ in batches:
            pass
        if epoch in (2, 10, 100):
            found[epoch] = psutil.Process().memory_info().rss >> 20
    return found


def gil_share(tiled: Path, folder: Path) -> float:
    """An upper bound: the time a sample with next to nothing to decode or resize, over the usual time."""
    (folder / "tiny").mkdir()
    for number in range(512):
        Image.fromarray(np.full((8, 8, 3), number % 256, np.uint8)).save(folder / f"tiny/{number}.jpg")
    convert(folder / "tiny", folder / "tiny.beton")

    def seconds_a_sample(path: Path, size: int) -> float:
        batches = Loader(open_dataset(path), size=size, device="cpu", cache=False, threads=1, drop_last=True)
        start = time.perf_counter()
        count = sum(len(batch.images) for batch in batches.steps(0, 8))
        return (time.perf_counter() - start) / count

    return round(seconds_a_sample(folder / "tiny.beton", 4) / seconds_a_sample(tiled, 224), 3)


def suite(settings: Settings, _: Namespace, scratch: Path) -> dict[str, Any]:
    results = loader.run(settings)
    with scratch_images(settings.data, loader.MOST_IMAGES, settings.size) as (folder, files):
        small = loader.cases(replace(settings, size=64), folder, files, ("resized", "native"))
        results["cases"] += [case | {"case": f"64 px: {case['case']}"} for case in small]
        results["cases"] += large_photos(settings, files, scratch / "large")
        tiled = folder / "tiled.beton"
        streams = {
            n: loader.our_stream(tiled, replace(settings, threads=n), 256, cache=False) for n in (1, settings.cores)
        }
        turns = {f"cgfast, {n} thread(s)": loader.steady(stream, 256, settings) for n, stream in streams.items()}
        results["cases"] += [race("threads", turns, settings.rounds), cold_disk(settings, tiled, scratch)]
        results["first_batch_seconds"] = round(float(python("-c", FIRST_BATCH, tiled)["out"]), 2)
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / "no-kernels")):
            results["first_batch_seconds_compiling"] = round(float(python("-c", FIRST_BATCH, tiled)["out"]), 1)
        results["resident_mb_after_epoch"] = memory_mb(tiled)
        results["gil_share_at_most"] = gil_share(tiled, scratch)
    return results


if __name__ == "__main__":
    main(suite)
