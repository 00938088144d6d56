"""The default fine-tuning recipe on --labelled: five grouped folds, the same with changed test images, and with
each source held out."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import main
from cgfast import Detector, open_dataset
from cgfast.bench.timing import Settings
from cgfast.data.convert import Options, convert
from cgfast.data.processing import Processing
from cgfast.evaluation.evaluate import score_images
from cgfast.evaluation.metrics import measure
from cgfast.evaluation.robustness import EQUALISED
from cgfast.machine import keep_freed_memory
from cgfast.runs.config import Config
from cgfast.train.folds import by_group
from cgfast.train.launch import train
from cgfast.train.selection import whole

KEYS = ("balanced_accuracy", "auc", "accuracy", "accuracy_interval")
HARSHER = Processing(short_side=300, jpeg_quality=50)  # outside what training degrades to


def brief(results: dict[str, Any]) -> dict[str, Any]:
    print({key: results[key] for key in KEYS}, flush=True)
    return {key: np.round(results[key], 3).tolist() for key in KEYS}


def suite(settings: Settings, args: Namespace, folder: Path) -> dict[str, Any]:
    keep_freed_memory()
    convert(args.labelled, path := folder / "x.beton")
    common, everything = {"data": [str(path)], "device": settings.device}, whole(open_dataset(path))
    scores = {"five folds": brief(train(Config("finetune", out=str(folder / "folds"), folds=5, **common)))}
    for processing in (EQUALISED, HARSHER):
        convert(args.labelled, folder / "y.beton", Options(processing=processing, tiles=False, overwrite=True))
        changed, probabilities = open_dataset(folder / "y.beton"), np.zeros((len(everything), 2))
        for number, (_, test) in enumerate(by_group(everything, 5, seed=0).values()):
            probabilities[test.indices] = score_images(
                Detector.load(folder / f"folds/fold-{number}"), changed, test.indices
            )
        scores[f"five folds, tested with {processing}"] = brief(
            measure(changed.classes, changed.labels, probabilities, everything.group_numbers())
        )

    unseen = train(
        Config("finetune", out=str(folder / "sources"), hold_out="source", model="resnet18", epochs=3, **common)
    )
    scores["each source held out, ResNet-18 for 3 epochs"] = brief(unseen)
    by_source = {
        fold["held_out"]: {"samples": fold["samples"], "accuracy": round(fold["accuracy"], 3)}
        for fold in unseen["folds"]
    }
    return {"scores": scores, "by_source": by_source}


if __name__ == "__main__":
    main(suite)
