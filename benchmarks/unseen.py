"""The default detector beside a plain CLIP probe, on sources that neither has seen. --labelled needs a source column.

With --data and --renders, both also judge every third of those files, as they are.
"""

import io
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from benchmarks import plain_probe
from benchmarks.common import main
from cgfast import Detector, open_dataset, train
from cgfast.bench.timing import Settings, race
from cgfast.data.folds import Scheme
from cgfast.data.processing import Processing
from cgfast.data.subsets import Subset
from cgfast.evaluation.calibration import with_temperature
from cgfast.evaluation.metrics import measure
from cgfast.machine import keep_freed_memory
from cgfast.runs.backbone import DEFAULT_FOUNDATION
from cgfast.runs.model_file import read_file
from cgfast.train.features import Features, Sample
from cgfast.train.probe import score_features

DIVISION = {"folds": 5, "group_by": "source"}
DEGRADED = Processing(short_side=384, jpeg_quality=60)
FEW_LABELS = 20
RACED_IMAGES = 48
KNOWN: dict[tuple[object, ...], np.ndarray] = {}


def remembering_features() -> Any:
    """No seed changes a feature of the published backbone, so only the first run needs to compute them."""
    compute = Features.compute

    def remember(features: Features, samples: list[Sample]) -> list[np.ndarray]:
        if features.plan.start.name != DEFAULT_FOUNDATION:
            return compute(features, samples)
        keys = [(each.data.paths[each.number], each.number, each.is_degraded) for each in samples]
        if missing := {key: sample for key, sample in zip(keys, samples, strict=True) if key not in KNOWN}:
            KNOWN.update(zip(missing, compute(features, list(missing.values())), strict=True))
        return [KNOWN[key] for key in keys]

    return patch.object(Features, "compute", remember)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def brief(classes: list[str], labels: np.ndarray, runs: list[np.ndarray]) -> dict[str, Any]:
    scores = [measure(classes, labels, probabilities) for probabilities in runs]
    return {
        "balanced_accuracy": round(float(np.mean([each.balanced_accuracy for each in scores])), 4),
        "by_seed": [round(each.balanced_accuracy, 4) for each in scores],
        "auc": round(float(np.mean([each.auc for each in scores])), 4),
        "calibration_error": round(float(np.mean([each.calibration.expected_error for each in scores])), 4),
        "recall": {name: round(float(np.mean([each.by_class[name].recall for each in scores])), 4) for name in classes},
    }


def race_predicting(run: Path, plain: plain_probe.PlainClip, files: list[Path], rounds: int) -> dict[str, Any]:
    (head, card), detector = read_file(run / "model.safetensors"), Detector.load(run, "cpu")
    found = {}

    def turn(name: str, work: Callable[[], Any]) -> Callable[[], float]:
        def rate() -> float:
            found[name], seconds = timed(work)
            return len(files) / seconds

        return rate

    contenders = {"cgfast": turn("ours", lambda: detector.predict(files))}
    contenders["plain, all blocks"] = turn("whole", lambda: plain.features(files))
    for size in (1, plain_probe.BATCH_SIZE):
        contenders[f"plain, our blocks, batch {size}"] = turn(
            "plain", lambda size=size: plain.probabilities(files, head, card.blocks, size)
        )
    case = race("predict, CLIP ViT-B/16", contenders, rounds)
    ours = np.array([list(each.probabilities.values()) for each in found["ours"]])
    return case | {"largest_difference": float(abs(ours - with_temperature(found["plain"], card.temperature)).max())}


def degraded_features(run: Path, plain: plain_probe.PlainClip, images: Subset) -> tuple[list[np.ndarray], np.ndarray]:
    classifier, ours, theirs = Detector.load(run).classifier, [], []
    for indices in np.array_split(images.indices, -(-len(images) // 32)):
        changed = [DEGRADED.apply(images.data.image(index)) for index in indices]
        crops = torch.from_numpy(np.concatenate([classifier.views(pixels) for pixels in changed]))
        ours += list(classifier.frozen.features(crops.permute(0, 3, 1, 2)).cpu().numpy()[:, None])
        files = [io.BytesIO() for _ in changed]
        for pixels, file in zip(changed, files, strict=True):
            Image.fromarray(pixels).save(file, "BMP")
        theirs.append(plain.features(files))
    return ours, np.concatenate(theirs)


def judge_originals(run: Path, plain: plain_probe.PlainClip, model: Any, folders: list[Path]) -> dict[str, Any]:
    """A folder for each class, in their order."""
    by_class = [sorted(path for path in each.rglob("*") if path.suffix not in ("", ".csv", ".md")) for each in folders]
    files = [file for own in by_class for file in own[::3]]
    labels = np.repeat(range(len(folders)), [len(own[::3]) for own in by_class])
    detector = Detector.load(run)
    ours = np.array([list(each.probabilities.values()) for each in detector.predict(files)])
    found = {"cgfast": ours, "plain": model.predict_proba(plain.features(files))}
    scores = {name: brief(detector.classes, labels, [rows]) for name, rows in found.items()}
    return scores | {"images": np.bincount(labels).tolist()}


def suite(settings: Settings, args: Namespace, folder: Path) -> dict[str, Any]:
    keep_freed_memory()
    images, plain = Subset.whole(open_dataset(args.labelled)), plain_probe.PlainClip()
    files, labels = [args.labelled / path for path in images.paths], images.labels
    share = FEW_LABELS / (len(images) * (1 - 1 / DIVISION["folds"]))
    with remembering_features():
        run, ours_s = timed(lambda: train.linear(args.labelled, folder / "whole", device=settings.device).path)
        print(f"trained in {ours_s:.0f} s", flush=True)
        print(case := race_predicting(run, plain, files[:: len(files) // RACED_IMAGES], settings.rounds), flush=True)
        features, plain_s = timed(lambda: plain.features(files))
        print(f"plain features in {plain_s:.0f} s", flush=True)
        for seed in range(settings.rounds):
            train.linear(args.labelled, folder / f"all-{seed}", seed=seed, **DIVISION)
            train.linear(
                args.labelled, folder / f"few-{seed}", seed=seed, fraction=share, ignore_groups=True, **DIVISION
            )
    ours = [KNOWN[path, index, False] for index, path in enumerate(images.paths)]
    ours_degraded, degraded = degraded_features(run, plain, images)

    tests = {
        "five folds by source": ("all", 1, ours, features),
        "tested at short side 384 and quality 60": ("all", 1, ours_degraded, degraded),
        f"from {FEW_LABELS} labelled images": ("few", share, ours, features),
    }
    scores = {}
    for title, (name, fraction, own, theirs) in tests.items():
        found: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((settings.rounds, len(images), 2)))
        for seed in range(settings.rounds):
            for number, fold in enumerate(Scheme(**DIVISION).divide(images, seed)):
                head, card = read_file(folder / f"{name}-{seed}/fold-{number}/model.safetensors")
                trained, tested = fold.train.fraction(fraction, seed, by_image=True).indices, fold.test.indices
                rows = score_features([own[index] for index in tested], head)
                found["cgfast"][seed, tested] = with_temperature(rows, card.temperature)
                model = plain_probe.fit(features[trained], labels[trained])
                found["plain"][seed, tested] = model.predict_proba(theirs[tested])
        scores[title] = {who: brief(images.classes(), labels, list(rows)) for who, rows in found.items()}
        print(title, scores[title], flush=True)
    if args.data and args.renders:
        model = plain_probe.fit(features, labels)
        scores["original files"] = judge_originals(run, plain, model, [args.renders, args.data])
    return {"scores": scores, "training_seconds": {"cgfast": round(ours_s), "plain": round(plain_s)}, "cases": [case]}


if __name__ == "__main__":
    main(suite)
