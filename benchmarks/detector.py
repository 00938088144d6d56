"""ResNet-50, fine-tuned from ImageNet on --labelled: five grouped folds, and the same with changed test images."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import main
from cgfast import Detector, convert, open_dataset
from cgfast.bench.timing import Settings
from cgfast.data.folds import by_group
from cgfast.data.processing import Processing
from cgfast.data.subsets import Subset
from cgfast.evaluation.metrics import Scores, measure
from cgfast.evaluation.robustness import EQUALISED
from cgfast.evaluation.scoring import score_images
from cgfast.machine import keep_freed_memory
from cgfast.train import finetune

KEYS = ("balanced_accuracy", "auc", "accuracy", "accuracy_interval")
HARSHER = Processing(short_side=300, jpeg_quality=50)  # outside what training degrades to


def brief(scores: Scores) -> dict[str, Any]:
    rounded = {key: np.round(getattr(scores, key), 3).tolist() for key in KEYS}
    print(rounded, flush=True)
    return rounded


def suite(settings: Settings, args: Namespace, folder: Path) -> dict[str, Any]:
    keep_freed_memory()
    convert(args.labelled, path := folder / "x.beton")
    everything = Subset.whole(open_dataset(path))
    run = finetune(path, folder / "folds", model="resnet50", folds=5, device=settings.device)
    scores = {"five folds": brief(run.cross_validation)}
    for processing in (EQUALISED, HARSHER):
        convert(args.labelled, folder / "y.beton", **vars(processing), no_tiles=True, overwrite=True)
        changed, probabilities = open_dataset(folder / "y.beton"), np.zeros((len(everything), 2))
        for number, fold in enumerate(by_group(everything, 5, seed=0)):
            detector = Detector.load(folder / f"folds/fold-{number}")
            probabilities[fold.test.indices] = score_images(detector, Subset(changed, fold.test.indices))
        title = f"five folds, tested at short side {processing.short_side} and JPEG quality {processing.jpeg_quality}"
        scores[title] = brief(measure(changed.classes, changed.labels, probabilities, everything.group_numbers))
    return {"scores": scores}


if __name__ == "__main__":
    main(suite)
