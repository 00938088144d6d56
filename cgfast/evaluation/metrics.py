"""The figures that `evaluate` reports, from labels and probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Z_95 = 1.959964
CALIBRATION_BINS = 10


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> list[float]:
    """Wilson's 95% interval. Images of one group tend to be right or wrong together, so they count for less."""
    groups = np.unique(groups, return_inverse=True)[1]
    share, count = correct.mean(), groups.max() + 1
    variance = np.square(np.bincount(groups, correct - share)).sum() / len(correct) ** 2
    n = np.clip(share * (1 - share) / variance, count, len(correct)) if variance > 1e-20 else count
    middle, half = share + Z_95**2 / (2 * n), Z_95 * math.sqrt(share * (1 - share) / n + Z_95**2 / (4 * n * n))
    return [float(np.clip((middle + sign * half) / (1 + Z_95**2 / n), 0, 1)) for sign in (-1, 1)]


def auc(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The chance that a positive scores above a negative; None without both."""
    if positive.all() or not positive.any():
        return None
    negatives = np.sort(scores[~positive])
    below = sum(np.searchsorted(negatives, scores[positive], side).sum() for side in ("left", "right"))  # type: ignore[call-overload]
    return float(below / 2 / len(negatives) / positive.sum())


def roc(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False-alarm and detection rates at every threshold."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    false, true = (np.r_[0, np.bincount(ranks, members).cumsum()] / members.sum() for members in (~positive, positive))
    return false, true


def calibration(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    confidence, correct = probabilities.max(1), probabilities.argmax(1) == labels
    places = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    bins = [
        {
            "samples": int(inside.sum()),
            "confidence": confidence[inside].mean().item(),
            "accuracy": correct[inside].mean().item(),
        }
        for inside in (places == place for place in np.unique(places))
    ]
    truth = probabilities[np.arange(len(labels)), labels]
    return {
        "expected_error": sum(each["samples"] * abs(each["confidence"] - each["accuracy"]) for each in bins)
        / len(labels),
        "brier": float((np.square(probabilities).sum(1) - 2 * truth + 1).mean()),
        "log_loss": float(-np.log(truth.clip(min=1e-15)).mean()),
        "bins": bins,
    }


def f_score(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def measure(
    classes: Sequence[str],
    labels: np.ndarray,
    probabilities: np.ndarray,
    groups: np.ndarray | None = None,
    guesses: np.ndarray | None = None,
) -> dict[str, Any]:
    """Means over classes cover those that the test set has."""
    guesses = probabilities.argmax(1) if guesses is None else guesses
    confusion = np.bincount(labels * len(classes) + guesses, minlength=len(classes) ** 2).reshape(len(classes), -1)
    by_class: dict[str, dict[str, Any]] = {}
    for label in np.unique(labels):
        hits, samples = confusion[label, label].item(), confusion[label].sum().item()
        precision, recall = hits / max(1, confusion[:, label].sum().item()), hits / samples
        by_class[classes[label]] = {
            "samples": samples,
            "precision": precision,
            "recall": recall,
            "f_score": f_score(precision, recall),
            "auc": auc(labels == label, probabilities[:, label]),
        }

    def mean(key: str) -> float:
        return float(np.mean([each[key] for each in by_class.values()]))

    return {
        "samples": len(labels),
        "accuracy": float((guesses == labels).mean()),
        "accuracy_interval": accuracy_interval(guesses == labels, np.arange(len(labels)) if groups is None else groups),
        "balanced_accuracy": mean("recall"),
        "auc": mean("auc") if len(by_class) > 1 else None,
        "macro": {key: mean(key) for key in ("precision", "recall", "f_score")},
        "by_class": by_class,
        "classes": list(classes),
        "confusion": confusion.tolist(),
        "calibration": calibration(probabilities, labels),
    }
