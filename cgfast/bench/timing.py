"""Timing contenders in turns, so that a slow minute on the machine hurts all of them alike."""

import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from cgfast.bench.settings import Settings
from cgfast.log import log
from cgfast.machine import cores
from cgfast.text import table

Turn = Callable[[], float]
"""Does some work and returns its images a second."""

PACKAGES = ("torch", "torchvision", "triton", "numba", "pillow", "kornia", "albumentations", "ffcv", "nvidia-dali")


def repeatedly(work: Callable[[], int], seconds: float, wait: Callable[[], Any] = lambda: None) -> Turn:
    """A turn that calls `work`, which returns its number of images, once untimed and then for `seconds`."""

    def turn() -> float:
        work()
        wait()
        images, start = 0, time.perf_counter()
        while not images or time.perf_counter() - start < seconds:
            images += work()
        wait()
        return images / (time.perf_counter() - start)

    return turn


def race(title: str, contenders: Mapping[str, Turn], rounds: int) -> dict[str, Any]:
    """Those whose names start with "cgfast" are ours; `speedup` sets the first of them against the best other."""
    log.info(f"timing {title}")
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, turn in contenders.items():
            time.sleep(0.05)  # the last contender's threads stop spinning
            rates[name].append(turn())
    medians = {name: statistics.median(values) for name, values in rates.items()}
    ours = [rate for name, rate in medians.items() if name.startswith("cgfast")]
    peers = [rate for name, rate in medians.items() if not name.startswith("cgfast")]
    return {
        "case": title,
        "images_per_second": {
            name: {"median": round(medians[name], 1), "min": round(min(values), 1), "max": round(max(values), 1)}
            for name, values in rates.items()
        },
        "speedup": round(ours[0] / max(peers), 2) if ours and peers else None,
    }


def machine(device: Any = None) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    names = (
        [line.partition(":")[2].strip() for line in cpuinfo.read_text().splitlines() if "model name" in line]
        if cpuinfo.exists()
        else []
    )
    versions = {
        each.name: each.version for each in metadata.distributions() if each.name.partition("-cuda")[0] in PACKAGES
    }
    found = {
        "cpu": names[0] if names else platform.machine(),
        "cores": cores(),
        "versions": dict(sorted(versions.items())),
    }
    if device is not None and device.type == "cuda":
        import torch

        found["gpu"] = torch.cuda.get_device_name(device)
    return found


def report(settings: Settings, cases: Iterable[dict[str, Any]], device: Any = None, **more: Any) -> dict[str, Any]:
    data = settings.data.name if settings.data else "generated images"
    return {"machine": machine(device), "data": data, "threads": settings.cores, "cases": list(cases), **more}


def as_text(results: dict[str, Any]) -> str:
    blocks = [f"{results['machine'].get('gpu', results['machine']['cpu'])}, {results['threads']} threads"]
    for case in results["cases"]:
        rates = case["images_per_second"]
        ours = next(iter(rates.values()))["median"]
        rows = [
            (
                name,
                f"{rate['median']:,.{0 if rate['median'] >= 100 else 1}f}",
                f"{rate['min']:,.0f}-{rate['max']:,.0f}",
                "" if name.startswith("cgfast") or not case["speedup"] else f"{ours / rate['median']:.2f}x",
            )
            for name, rate in rates.items()
        ]
        blocks.append(table((case["case"], "img/s", "spread", "cgfast is" * bool(case["speedup"])), rows))
    return "\n\n".join([*blocks, *results.get("conclusions", ())])
