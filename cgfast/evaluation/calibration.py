"""What held-out images decide: a temperature for the probabilities, and thresholds for a false-alarm rate."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cgfast.data.sources.names import names_photos
from cgfast.errors import CgfastError, check_choice
from cgfast.runs.arrays import load_checked, save_checked
from cgfast.runs.card import Card
from cgfast.runs.folder import RunFolder

TEMPERATURES = np.geomspace(0.25, 20, 200)


class Judged(NamedTuple):
    """Images that the model did not learn from, a row each."""

    probabilities: np.ndarray
    labels: np.ndarray


def with_temperature(probabilities: np.ndarray, temperature: float | None) -> np.ndarray:
    """Softer or sharper, in the same order."""
    if temperature is None:
        return probabilities
    powers = (probabilities / probabilities.max(-1, keepdims=True)) ** (1 / temperature)
    return powers / powers.sum(-1, keepdims=True)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the least log loss, each class counting equally."""
    counts = np.bincount(labels)[labels]
    # Platt's soft targets: a few validation images, all judged rightly, are no proof of certainty.
    targets = np.repeat(1 / (counts[:, None] + 2) / (probabilities.shape[1] - 1), probabilities.shape[1], 1)
    targets[np.arange(len(labels)), labels] = (counts + 1) / (counts + 2)
    losses = [
        -(targets / counts[:, None] * np.log(with_temperature(probabilities, each).clip(min=1e-300))).sum()
        for each in TEMPERATURES
    ]
    return float(TEMPERATURES[np.argmin(losses)])


def calibrated_card(card: Card, folder: RunFolder, judged: Judged) -> Card:
    """Also saves what thresholds are set on."""
    temperature = fit_temperature(*judged)
    arrays = {"probabilities": with_temperature(judged.probabilities, temperature), "labels": judged.labels}
    return replace(card, temperature=temperature, validation_checksum=save_checked(folder.validation, arrays))


def read_validation(folder: RunFolder, card: Card) -> tuple[np.ndarray, np.ndarray]:
    """The calibrated probabilities of the validation images, and their labels."""
    arrays = load_checked(folder.validation, ("probabilities", "labels"), card.validation_checksum)
    return arrays["probabilities"], arrays["labels"]


def find_photo_class(classes: Sequence[str], name: str | None) -> int | None:
    """The class that should raise no alarm: the one named, or the one with a usual name for photographs."""
    if name is not None:
        check_choice("`photo_class`", name, classes)
        return classes.index(name)
    found = [number for number, each in enumerate(classes) if names_photos(each) or each.lower() == "none"]
    return found[0] if len(found) == 1 else None


def threshold_at(photo_scores: np.ndarray, rate: float) -> float:
    """The score that a new photo from the same source exceeds with probability `rate` at most (split conformal)."""
    rank = math.ceil((len(photo_scores) + 1) * (1 - rate) - 1e-9)
    if rank > len(photo_scores):
        raise CgfastError(
            f"a false-alarm rate of {rate} takes at least {math.ceil(1 / rate - 1e-9) - 1:,} validation photos, "
            f"and this run had {len(photo_scores):,}"
        )
    return float(np.sort(photo_scores)[rank - 1])
