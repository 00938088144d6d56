"""`cgfast train pretext` against the plain script, each in its own process: ResNet-50 at 224 px from JPEGs."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks.common import cgfast, main, python
from benchmarks.plain_training import WARM_UP
from cgfast.bench.images import scratch_images
from cgfast.bench.timing import Settings, machine, race
from cgfast.data.convert import convert
from cgfast.loading.transfer import resolve_device
from cgfast.runs.folder import RunFolder
from cgfast.runs.metrics import read_metrics


def suite(settings: Settings, _: Namespace, scratch: Path) -> dict[str, Any]:
    device = resolve_device(settings.device)
    batch_size = settings.batch_size or (32 if device.type == "cpu" else 256)
    steps = 4 if batch_size < 256 else 60
    waits = []
    with scratch_images(settings.data, 1000) as (folder, files):
        data = settings.converted or scratch / "data.beton"
        if not settings.converted:
            convert(folder / "images", data)

        def ours() -> float:
            repeated = [data] * math.ceil(1.5 * (WARM_UP + steps) * batch_size / len(files))  # one epoch will do
            flags = (
                f"--batch-size {batch_size} --max-steps {WARM_UP + steps} --log-every {WARM_UP} --cache off --overwrite"
            )
            if device.type == "cuda":
                flags += " --compile on"  # as a run of real length has it
            cgfast(
                "train", "pretext", "--data", *repeated, "--out", scratch / "run", "--device", device, *flags.split()
            )
            first, *_, last = rows = read_metrics(RunFolder(scratch / "run"))
            waits.append(max(row["data_wait_share"] for row in rows[1:]))
            return (last["samples"] - first["samples"]) / (last["seconds"] - first["seconds"])

        def plain(mode: str) -> float:
            return float(python("-m", "benchmarks.plain_training", folder, device, batch_size, steps, mode)["out"])

        contenders = {
            "cgfast": ours,
            "plain, fp32": lambda: plain("fp32"),
            "plain, bf16 and channels last": lambda: plain("tuned"),
        }
        case = race(f"ResNet-50, 224 px, batch {batch_size}", contenders, settings.rounds)
    return {"machine": machine(device), "cases": [case], "data_wait_share": round(max(waits), 4)}


if __name__ == "__main__":
    main(suite)
