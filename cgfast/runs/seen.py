"""The images that a model has been trained on, by which leaks into a test set are found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cgfast.files import load_arrays, save_arrays
from cgfast.models.network import TIMM
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import SCRATCH, model_path, read_card


@dataclass
class Seen:
    digests: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    groups: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    validation_digests: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(np.union1d(self.digests, other.digests), np.union1d(self.groups, other.groups))

    def has_groups(self, groups: Sequence[str] | None, indices: np.ndarray) -> np.ndarray:
        return np.isin(np.array(groups)[indices], self.groups) if groups else np.zeros(len(indices), bool)

    def save(self, folder: RunFolder) -> None:
        save_arrays(folder.seen, **vars(self))

    @classmethod
    def load(cls, folder: RunFolder) -> "Seen":
        return cls(**load_arrays(folder.seen))

    @classmethod
    def by(cls, init: str | None) -> "Seen":
        """What the weights of an --init were trained on with labels, if a run of ours made them."""
        if init is None or init == SCRATCH or init.startswith(TIMM):
            return cls()
        card, folder = read_card(path := model_path(Path(init))), RunFolder(path.parent)
        return cls.load(folder) if card and card.used_labels and folder.seen.is_file() else cls()
