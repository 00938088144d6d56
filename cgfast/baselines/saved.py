"""A baseline as a run: one model.safetensors with the classifier's arrays and any backbone."""

from pathlib import Path

import numpy as np
import torch

from cgfast.baselines.classifiers import Fitted
from cgfast.baselines.extractors import TEXTURE, Deep, Extractor, Texture
from cgfast.models.importing import load_safely
from cgfast.runs.model_file import Card, save_model

PREFIX = "heads."  # which --init passes over, so a deep baseline's backbone can start another run


class Baseline:
    def __init__(self, extractor: Extractor, fitted: Fitted) -> None:
        self.extractor, self.fitted = extractor, fitted
        self.views, self.batch_size = extractor.views, extractor.batch_size

    def __call__(self, views: np.ndarray) -> np.ndarray:
        return self.fitted.probabilities(self.extractor.features(views))

    def save(self, path: Path, card: Card) -> None:
        arrays = {
            PREFIX + key: torch.from_numpy(np.array(value, order="C")) for key, value in self.fitted.state.items()
        }
        save_model(path, dict(self.extractor.weights()) | arrays, card)

    @classmethod
    def load(cls, path: Path, card: Card, device: torch.device, precision: str) -> "Baseline":
        weights = load_safely(path)
        state = {key.removeprefix(PREFIX): weights.pop(key).numpy() for key in list(weights) if key.startswith(PREFIX)}
        extractor = (
            Texture()
            if card.architecture == TEXTURE
            else Deep(card.architecture, weights, card.size, device, precision)
        )
        return cls(extractor, Fitted(card.method, len(card.classes), state))
