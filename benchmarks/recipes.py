"""Pretext accuracy and transfer against training time: `fast`, and the `paper` recipe whole and shortened.

ResNet-18 at 64 px. Each seed holds out its own tenth of --data. Both other scores use --labelled: pretext accuracy
on its photos, and transfer by the linear probe in five grouped folds.
"""

import json
import statistics
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import main
from cgfast import Detector, open_dataset
from cgfast.bench.timing import Settings
from cgfast.data.convert import Options, convert
from cgfast.evaluation.evaluate import evaluate
from cgfast.machine import keep_freed_memory
from cgfast.runs.config import Config
from cgfast.train.launch import train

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
    convert(args.labelled, labelled := folder / "labelled.beton", Options(store="raw"))
    other = open_dataset(labelled)
    other_photos = np.flatnonzero(other.labels == other.classes.index("photo"))
    common = {"model": "resnet18", "size": 64, "device": settings.device, "overwrite": True}
    rows: dict[str, list[dict[str, float]]] = {name: [] for name in RUNS}
    for seed in range(settings.rounds):
        for name, flags in RUNS.items():
            row, run = {}, str(folder / "run")
            if flags:
                last = train(Config(data=[str(photos)], out=run, seed=seed, **common, **flags))
                detector = Detector.load(run, settings.device, precision="auto")
                row = {
                    "seconds": last["seconds"],
                    "samples": last["samples"],
                    "held_out_accuracy": last["val_accuracy"],
                }
                row["other_photos_accuracy"] = evaluate(detector, other, other_photos).results["accuracy"]
            probe = Config(
                "linear",
                [str(labelled)],
                str(folder / "probe"),
                init=run if flags else "scratch",
                folds=5,
                seed=seed,
                **common,
            )
            rows[name].append(row | {"transfer": train(probe)["balanced_accuracy"]})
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
