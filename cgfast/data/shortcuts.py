"""How well the classes can be told apart without looking at a single pixel."""

from typing import Any

import numpy as np

from cgfast.data.dataset import Dataset
from cgfast.data.splits import partition, take_fraction

FOLDS = 5
MAX_SAMPLES = 3000
# What weakens each cue.
REMEDIES = {
    "image size": "`short_side=N`",
    "aspect ratio": 'training with `crop="native"`',
    "file format": "`jpeg_quality=Q`",
    "JPEG quality": "`jpeg_quality=Q`",
    "bytes a pixel": "`short_side=N` with `jpeg_quality=Q`",
}


def _cues(data: Dataset) -> dict[str, np.ndarray]:
    short, long = np.minimum(data.widths, data.heights), np.maximum(data.widths, data.heights)
    records = data.records
    return {
        "image size": short,
        "aspect ratio": np.where(data.widths == long, long / short, short / long),
        "file format": records["format"],
        "JPEG quality": records["quality"],
        "bytes a pixel": records["bytes_per_pixel"],
    }


def _cross_validate(features: np.ndarray, labels: np.ndarray, folds: np.ndarray, trees: int) -> float:
    from sklearn.ensemble import ExtraTreesClassifier

    guesses = np.empty_like(labels)
    for fold in np.unique(folds):
        held = folds == fold
        forest = ExtraTreesClassifier(trees, max_leaf_nodes=128, class_weight="balanced", random_state=0)
        guesses[held] = forest.fit(features[~held], labels[~held]).predict(features[held])
    return float(np.mean([(guesses[labels == label] == label).mean() for label in np.unique(labels)]))


def metadata_score(data: Dataset, by_cue: bool = True) -> dict[str, Any] | None:
    """Balanced accuracy in grouped folds of a forest that sees only file metadata; None if it cannot be measured."""
    groups = data.group_numbers
    chosen = take_fraction(data.labels, groups, min(1.0, MAX_SAMPLES / len(data)), seed=0)
    pairs = np.unique(np.stack([data.labels[chosen], groups[chosen]]), axis=1)
    classes, group_counts = np.unique(pairs[0], return_counts=True)
    classes = classes[group_counts > 1]  # a class of one group cannot be both learnt and tested
    if len(classes) < 2:
        return None
    chosen = chosen[np.isin(data.labels[chosen], classes)]
    labels, groups = data.labels[chosen], groups[chosen]
    folds = partition(labels, groups, [1] * FOLDS, seed=0)
    cues = {name: values[chosen, None] for name, values in _cues(data).items()}
    score = _cross_validate(np.hstack(list(cues.values())), labels, folds, trees=50)
    alone = {name: _cross_validate(values, labels, folds, trees=10) for name, values in cues.items() if by_cue}
    return {
        "balanced_accuracy": score,
        "chance": 1 / len(classes),
        "by_cue": dict(sorted(alone.items(), key=lambda item: -item[1])),
    }


def warning(result: dict[str, Any]) -> str | None:
    """What the score means, when it is far enough above chance to matter."""
    threshold = result["chance"] + 0.3 * (1 - result["chance"])
    if result["balanced_accuracy"] < threshold:
        return None
    text = (
        f"File metadata alone tells these classes apart with {result['balanced_accuracy']:.2f} balanced accuracy "
        f"(chance is {result['chance']:.2f}), so a detector could cheat: it may learn this shortcut and fail elsewhere."
    )
    if result["by_cue"]:
        cues = [name for name, score in result["by_cue"].items() if score >= threshold] or list(result["by_cue"])[:1]
        text += " The cues, strongest first, and what weakens each: "
        text += "; ".join(f"{name} ({REMEDIES[name]})" for name in cues)
        text += ". Traces of earlier resizing and compression can survive in the pixels."
    return text
