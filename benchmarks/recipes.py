"""Pretext accuracy and transfer against training time: `fast`, and the `paper` recipe whole and shortened.

ResNet-18 at 64 px. Each seed holds out its own tenth of --data. Both other scores use --labelled: pretext accuracy
on its photos, and transfer by the linear probe in five grouped folds.
"""

import json
import statistics
from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks.common import main
from cgfast import convert, evaluate, open_dataset, train
from cgfast.bench.timing import Settings
from cgfast.machine import keep_freed_memory
from cgfast.text import csv_text

RUNS = {
    "paper, 105 epochs": {"recipe": "paper", "batch_size": 64},
    "paper, 28 epochs": {"recipe": "paper", "batch_size": 64, "epochs": 28},
    "paper, 7 epochs": {"recipe": "paper", "batch_size": 64, "epochs": 7},
    "fast, 3 epochs": {"recipe": "fast", "epochs": 3},
    "fast, 7 epochs (default)": {"recipe": "fast"},
    "fast, 14 epochs": {"recipe": "fast", "epochs": 14},
    "random weights": None,
}


def suite(settings: Settings, args: Namespace, folder: Path) -> dict[str, Any]:
    keep_freed_memory()
    convert(settings.data, photos := folder / "photos.beton")
    convert(args.labelled, labelled := folder / "labelled.beton", store="raw")
    other = open_dataset(labelled)
    names = [[path] for path, label in zip(other.paths, other.labels, strict=True) if other.classes[label] == "photo"]
    (listed := folder / "photos.csv").write_text(csv_text([["path"], *names]))
    convert(labelled, other_photos := folder / "other-photos.beton", list=[listed], store="raw")
    common = {"model": "resnet18", "size": 64, "device": settings.device, "overwrite": True}
    rows: dict[str, list[dict[str, float]]] = {name: [] for name in RUNS}
    for seed in range(settings.rounds):
        for name, flags in RUNS.items():
            row, run = {}, str(folder / "run")
            if flags:
                last = train.pretext(photos, run, seed=seed, **common, **flags).metrics
                row = {
                    "seconds": last["seconds"],
                    "samples": last["samples"],
                    "held_out_accuracy": last["val_accuracy"],
                    "other_photos_accuracy": evaluate(
                        run, other_photos, device=settings.device, precision="auto"
                    ).accuracy,
                }
            probe = train.linear(
                labelled, folder / "probe", init=run if flags else "scratch", folds=5, seed=seed, **common
            )
            rows[name].append(row | {"transfer": probe.cross_validation.balanced_accuracy})
            print(name, json.dumps(rows[name][-1]), flush=True)

    def summary(values: list[float]) -> dict[str, float]:
        return {
            "mean": round(statistics.mean(values), 3),
            "std": round(statistics.stdev(values), 3) if len(values) > 1 else 0,
        }

    return {
        "seeds": settings.rounds,
        "runs": {name: {key: summary([row[key] for row in own]) for key in own[0]} for name, own in rows.items()},
    }


if __name__ == "__main__":
    main(suite)
