"""A trained run, ready to judge images of any size. `predict` and `evaluate` both go through it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch

from cgfast.data.processing import Processing
from cgfast.errors import CgfastError, check_choice
from cgfast.evaluation.calibration import photo_class, threshold_at, with_temperature
from cgfast.evaluation.inputs import Input, expand
from cgfast.files import load_arrays
from cgfast.loading.pooling import over_views
from cgfast.loading.transfer import resolve_device
from cgfast.loading.views import SCORINGS, views_of
from cgfast.models.importing import load_safely
from cgfast.models.inference import Frozen
from cgfast.models.network import Weights
from cgfast.models.precision import choose_dtype
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import Card, open_model

SIZE_MARGIN = 2  # a short side this many times beyond those of the training images is flagged


@dataclass
class Prediction:
    path: str | None
    label: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    warning: str | None = None
    error: str | None = None
    """Why the image could not be read; there is then no label."""


class Classifier(Protocol):
    batch_size: int

    def views(self, pixels: np.ndarray) -> np.ndarray:
        """The model's inputs for one image, a row each. Runs on worker threads."""

    def __call__(self, views: np.ndarray) -> np.ndarray:
        """Probabilities, a row a view."""


class CropClassifier:
    def __init__(self, frozen: Frozen, card: Card, scoring: str) -> None:
        check_choice("--scoring", scoring, SCORINGS)
        self.frozen, self.size, self.scoring = frozen, card.size, scoring
        # Pretext training manipulates after it resizes, so resizing a suspect image would erase what it looks for.
        self.crop = "native" if card.task else card.crop
        self.batch_size = 4 * frozen.batch_size(card.size)

    def views(self, pixels: np.ndarray) -> np.ndarray:
        return views_of(pixels, self.size, self.crop, self.scoring)

    def __call__(self, views: np.ndarray) -> np.ndarray:
        return self.frozen.probabilities(torch.from_numpy(views).permute(0, 3, 1, 2)).numpy()


class Detector:
    def __init__(self, classifier: Classifier, card: Card, folder: RunFolder, scoring: str) -> None:
        self.classifier, self.card, self.folder, self.scoring = classifier, card, folder, scoring
        self.classes = card.classes
        self.processing = Processing(**card.processing)
        self.temperature = card.temperature if scoring == card.scoring else None
        """Calibration holds only for the scoring that it was fitted with."""

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        device: str | torch.device | None = None,
        scoring: str | None = None,
        precision: str = "fp32",
    ) -> Self:
        """`scoring` is "center", "ten" or "tiled"; by default, the one that the run's recipe chose."""
        where, (path, card) = resolve_device(device), open_model(Path(run))
        card.check_judges_images()
        if card.stage == "baseline":
            from cgfast.baselines.saved import Baseline

            return cls(Baseline.load(path, card, where, precision), card, RunFolder(path.parent), card.scoring)
        return cls.of_weights(load_safely(path), card, RunFolder(path.parent), where, scoring, precision)

    @classmethod
    def of_weights(
        cls,
        weights: Weights,
        card: Card,
        folder: RunFolder,
        device: torch.device,
        scoring: str | None = None,
        precision: str = "fp32",
    ) -> Self:
        frozen = Frozen(card.architecture, weights, device, choose_dtype(precision, device))
        scoring = scoring or card.scoring
        return cls(CropClassifier(frozen, card, scoring), card, folder, scoring)

    def predict(self, images: Any, false_alarm: float | None = None, photo: str | None = None) -> list[Prediction]:
        """Judge a file, a folder, a dataset, an array or a Pillow image, or any iterable of them.

        The label is the likeliest class. With `false_alarm`, it is instead the photo class (named by `photo`,
        unless its name is a usual one) for all but that share of photographs.
        """
        return list(self.stream(images, false_alarm, photo))

    def stream(self, images: Any, false_alarm: float | None = None, photo: str | None = None) -> Iterator[Prediction]:
        """`predict`, one result at a time and in bounded memory."""
        rule = None if false_alarm is None else self.threshold(false_alarm, photo)
        for prediction, probabilities in self.score(expand(images, self.processing)):
            if probabilities is not None:
                prediction.label = self.classes[decide(probabilities[None], rule)[0]]
                prediction.probabilities = dict(zip(self.classes, probabilities.tolist(), strict=True))
            yield prediction

    def crops(self, image: Any) -> np.ndarray:
        """What the network sees of one image, uint8 N x 3 x size x size: the input of an exported ONNX model."""
        (item,) = expand(image, self.processing)
        return np.ascontiguousarray(self.classifier.views(item.processing.apply(item.load())).transpose(0, 3, 1, 2))

    def score(self, inputs: Iterable[Input]) -> Iterator[tuple[Prediction, np.ndarray | None]]:
        """Each input's path, warning or error, and its probabilities: the mean over its views, then calibrated."""
        for prediction, rows in over_views(inputs, self._prepare, self.classifier, self.classifier.batch_size):
            yield prediction, None if rows is None else with_temperature(rows.mean(0), self.temperature)

    def _prepare(self, item: Input) -> tuple[Prediction, np.ndarray | None]:
        try:
            side = min((pixels := item.load()).shape[:2])
            pixels = item.processing.apply(pixels)
        except CgfastError as error:
            return Prediction(item.path, error=str(error)), None
        least, most = self.card.short_sides
        warning = None
        # Shrinking to the run's short side is what its training images went through; enlarging a thumbnail is not.
        if side < least / SIZE_MARGIN or min(pixels.shape[:2]) > most * SIZE_MARGIN:
            warning = f"its short side of {side} px is far from the training images' {least} to {most}"
        return Prediction(item.path, warning=warning), self.classifier.views(pixels)

    def photo_class(self, name: str | None = None) -> int:
        if (number := photo_class(self.classes, name)) is None:
            raise CgfastError(f"which class holds the photographs ({', '.join(self.classes)})? Give --photo-class")
        return number

    def threshold(self, false_alarm: float, photo: str | None = None) -> tuple[int, float]:
        """The photo class, and the probability of the others together above which an image is not called a photo."""
        number = self.photo_class(photo)
        if self.temperature is None or not self.folder.validation.is_file():
            raise CgfastError("a false-alarm rate needs a run that was trained with --val-data, and its own scoring")
        saved = load_arrays(self.folder.validation)
        return number, threshold_at(_alarm(saved["probabilities"][saved["labels"] == number], number), false_alarm)


def _alarm(probabilities: np.ndarray, photo: int) -> np.ndarray:
    return np.delete(probabilities, photo, 1).sum(1)


def decide(probabilities: np.ndarray, rule: tuple[int, float] | None) -> np.ndarray:
    """The likeliest classes, or those that a rule from `Detector.threshold` gives."""
    if rule is None:
        return probabilities.argmax(1)
    photo, threshold = rule
    others = np.where(np.arange(probabilities.shape[1]) == photo, -1, probabilities)
    return np.where(_alarm(probabilities, photo) > threshold, others.argmax(1), photo)
