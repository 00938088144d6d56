"""`cgfast bench convert`, then time and memory at scale, opening an ImageNet-sized file, and start-up."""

import json
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import cgfast, main
from cgfast import open_dataset
from cgfast.bench.images import generated_image
from cgfast.bench.timing import Settings
from cgfast.data.dataset import RAW, SAMPLE
from cgfast.data.store.beton import BetonWriter
from cgfast.data.store.catalog import RECORD, Catalog


def at_scale(photos: list[Path], count: int, folder: Path) -> dict[str, Any]:
    """The photos, linked over and over into 1,000 classes."""
    source, out = folder / f"{count}", folder / "large.beton"
    for number in range(count):
        (source / f"{number % 1000}").mkdir(parents=True, exist_ok=True)
        (source / f"{number % 1000}/{number}.jpg").symlink_to(photos[number % len(photos)].resolve())
    done = cgfast("convert", source, out)
    again = cgfast("convert", out, folder / "again.beton")
    for path in folder.glob("*.beton"):
        path.unlink()
    return {"images": count, "seconds": done["seconds"], "peak_mb": done["peak_mb"], "copy_seconds": again["seconds"]}


def large_images(folder: Path, count: int = 12) -> dict[str, Any]:
    """PNGs of 80 megapixels on 8 workers."""
    source, out = folder / "large", folder / "large.beton"
    source.mkdir()
    generated_image(0, 800, 1000).resize((10_000, 8_000)).save(source / "0.png", compress_level=1)
    for number in range(1, count):
        (source / f"{number}.png").symlink_to("0.png")
    done = cgfast("convert", source, out, "--workers", 8)
    out.unlink()
    return {"images": count, "seconds": done["seconds"], "peak_mb": done["peak_mb"]}


def open_seconds(path: Path, count: int = 1_280_000) -> float:
    """Opening reads only the index, so the images are single pixels."""
    samples, writer = np.zeros(count, SAMPLE), BetonWriter(path, count)
    samples[:] = 0, 3, 0, 0, 1, 1, RAW
    for sample in samples:
        writer.add(sample, b"rgb")
    paths = [f"n{number // 1280:08}/n{number // 1280:08}_{number}.JPEG" for number in range(count)]
    writer.finish(samples, Catalog(["all"], paths, records=np.zeros(count, RECORD)))
    writer.close()
    start = time.perf_counter()
    open_dataset(path)
    return round(time.perf_counter() - start, 2)


def suite(settings: Settings, _: Namespace, folder: Path) -> dict[str, Any]:
    results = json.loads(
        cgfast("bench", "convert", "--data", settings.data, "--rounds", settings.rounds, "--json")["out"]
    )
    results["at_scale"] = [at_scale(sorted(settings.data.iterdir()), count, folder) for count in (3_200, 32_000)]
    results["80_megapixels"] = large_images(folder)
    results["open_seconds_1280000"] = open_seconds(folder / "index.beton")
    results["help_seconds"] = min(cgfast("--help")["seconds"] for _ in range(3))
    return results


if __name__ == "__main__":
    main(suite)
