"""`cgfast evaluate`: a detector's score on labelled images that it has not seen."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cgfast.data import shortcuts
from cgfast.data.audit import found_in
from cgfast.data.dataset import Dataset
from cgfast.errors import CgfastError
from cgfast.evaluation.detector import CropClassifier, Detector, decide
from cgfast.evaluation.inputs import Input
from cgfast.evaluation.metrics import measure
from cgfast.evaluation.robustness import SWEEP, Change
from cgfast.loading.loader import Loader
from cgfast.manipulations.task import PretextTask
from cgfast.runs.seen import Seen
from cgfast.terminal import Progress
from cgfast.text import some


@dataclass
class Evaluation:
    data: Dataset
    indices: np.ndarray
    """The image behind each row of the others."""
    labels: np.ndarray
    probabilities: np.ndarray
    guesses: np.ndarray
    results: dict[str, Any]


def score_images(detector: Detector, data: Dataset, indices: np.ndarray, change: Change | None = None) -> np.ndarray:
    """Probabilities for some images of a dataset. A changed image is a new file, and is processed as one."""
    steps = detector.processing if change else detector.processing.remaining(data.processing, data.name)

    def load(index: int) -> np.ndarray:
        return change(data.image(index), index) if change else data.image(index)

    inputs = (Input(data.paths[index], partial(load, index), steps) for index in indices.tolist())
    rows = []
    with Progress("scoring", len(indices)) as progress:
        for prediction, probabilities in detector.score(inputs):
            if probabilities is None:
                raise CgfastError(f"cannot score {prediction.path}: {prediction.error}")
            rows.append(probabilities)
            progress.advance()
    return np.stack(rows)


def _score_pretext(detector: Detector, data: Dataset, indices: np.ndarray) -> tuple[np.ndarray, ...]:
    """Every manipulation of one seeded crop of every image, drawn as in training."""
    card, classifier = detector.card, detector.classifier
    assert card.task and isinstance(classifier, CropClassifier)
    task, frozen = PretextTask(card.task), classifier.frozen
    loader = Loader.for_testing(
        data.matching(detector.processing),
        classifier.batch_size,
        card.size,
        card.crop,
        frozen.device,
        indices,
        world_size=1,
    )
    parts = []
    with Progress("scoring", len(indices)) as progress:
        for batch in loader:
            for plan in task.each_class(batch.seeds):
                parts.append(
                    (batch.indices.cpu(), plan.labels.cpu(), frozen.probabilities(task.apply(batch.images, plan)))
                )
            progress.advance(len(batch.indices))
    return tuple(np.concatenate([part.numpy() for part in column]) for column in zip(*parts, strict=True))


def _overlap(detector: Detector, data: Dataset, indices: np.ndarray, allowed: bool) -> dict[str, int] | None:
    if not detector.folder.seen.is_file():
        if allowed:
            return None
        raise CgfastError(f"{detector.folder.seen} is missing, so overlap cannot be checked; add --allow-seen")
    seen = Seen.load(detector.folder)
    same, related = (
        indices[found_in(data.records[indices], seen.digests)],
        indices[seen.has_groups(data.groups, indices)],
    )
    for found, what in (
        (same, "were in the training set"),
        (related, "belong to groups that were in the training set"),
    ):
        if len(found) and not allowed:
            raise CgfastError(
                f"{len(found):,} of the {len(indices):,} test images {what} "
                f"({some((data.paths[i] for i in found), 3)}), "
                "so the score would flatter. Test on others (cgfast convert --split), or add --allow-seen"
            )
    calibrated = found_in(data.records[indices], seen.validation_digests).sum()
    return {"training_images": len(same), "training_groups": len(related), "validation_images": int(calibrated)}


def evaluate(
    detector: Detector,
    data: Dataset,
    indices: np.ndarray | None = None,
    *,
    allow_seen: bool = False,
    robustness: bool = False,
    false_alarm: float | None = None,
    photo: str | None = None,
    metadata: bool = True,
) -> Evaluation:
    """A pretext run is scored on its own task, with the images taken as unlabelled photos."""
    indices = np.arange(len(data)) if indices is None else indices
    pretext = bool(detector.card.task)
    if pretext and (robustness or false_alarm is not None):
        raise CgfastError("--robustness and --false-alarm are for detectors, and this is a pretext run")
    labels = indices if pretext else data.labels_as(detector.classes, indices)[indices]
    rule = None if false_alarm is None else detector.threshold(false_alarm, photo)
    overlap = _overlap(detector, data, indices, allow_seen)
    if rule and overlap and overlap["validation_images"] and not allow_seen:
        raise CgfastError("these images chose the threshold, as --val-data; test on others, or add --allow-seen")
    if pretext:
        indices, labels, probabilities = _score_pretext(detector, data, indices)
    else:
        probabilities = score_images(detector, data, indices)
    groups = data.group_numbers[indices]
    guesses = decide(probabilities, rule)
    results: dict[str, Any] = measure(detector.classes, labels, probabilities, groups, guesses) | {
        "run": str(detector.folder.path),
        "data": data.name,
        "scoring": "one crop as in training" if pretext else detector.scoring,
        "calibrated": detector.temperature is not None,
        "threshold": rule[1] if rule else None,
        "sampling": detector.card.sampling,
        "overlap": overlap,
        "metadata_only": shortcuts.metadata_score(data, by_cue=False) if metadata and not pretext else None,
    }
    if robustness:
        results["robustness"] = []
        for name, level, change in SWEEP:
            changed = score_images(detector, data, indices, change)
            scores = measure(detector.classes, labels, changed, groups, decide(changed, rule))
            keys = ("accuracy", "balanced_accuracy", "auc")
            results["robustness"].append({"change": name, "level": level} | {key: scores[key] for key in keys})
    return Evaluation(data, indices, labels, probabilities, guesses, results)
