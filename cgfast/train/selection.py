"""Which images a run trains on and which it validates on. The two share no image and no group."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cgfast.data.audit import all_digests, found_in
from cgfast.data.dataset import Dataset, concatenate
from cgfast.data.opening import open_dataset, open_splits
from cgfast.data.splits import partition, take_fraction
from cgfast.data.store.catalog import checksum
from cgfast.errors import CgfastError
from cgfast.runs.config import Config
from cgfast.runs.seen import Seen

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class Part:
    data: Dataset
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def records(self) -> np.ndarray:
        return self.data.records[self.indices]

    @property
    def labels(self) -> np.ndarray:
        return self.data.labels[self.indices]

    def labels_as(self, classes: list[str]) -> np.ndarray:
        return self.data.labels_as(classes, self.indices)[self.indices]

    def classes(self) -> list[str]:
        return [self.data.classes[label] for label in np.unique(self.labels)]

    def labelled_classes(self) -> list[str]:
        """The classes, of which there must be two to learn from."""
        self.data.labels_as(self.data.classes)
        if len(classes := self.classes()) < 2:
            raise CgfastError(f"training needs two classes or more, and {self.data.name} has only {classes[0]!r}")
        return classes

    def seen(self) -> Seen:
        groups = {self.data.groups[index] for index in self.indices.tolist()} if self.data.groups else set()
        return Seen(all_digests(self.records), np.array(sorted(groups - {""}), str))

    def among(self, seen: Seen) -> np.ndarray:
        """Which of these images, or of their groups, were seen."""
        return found_in(self.records, seen.digests) | seen.has_groups(self.data.groups, self.indices)

    def check_unseen(self, seen: Seen, by: str) -> None:
        if count := self.among(seen).sum():
            raise CgfastError(
                f"{count:,} test images of {self.data.name}, or their groups, were trained on too, by {by}"
            )

    def group_numbers(self) -> np.ndarray:
        return self.data.group_numbers[self.indices]

    def with_exact_copies(self) -> "Part":
        """As cgfast 0.2 grouped loose images, which its runs and studies need in order to carry on."""
        return Part(self.data.with_exact_copies(), self.indices)

    def take(self, positions: np.ndarray | slice) -> "Part":
        return Part(self.data, self.indices[positions])

    def card_facts(self) -> dict[str, Any]:
        """What a model's card says about the images that it was trained on."""
        sides = np.minimum(self.data.widths, self.data.heights)[self.indices]
        return {"processing": asdict(self.data.catalog.processing), "short_sides": [int(sides.min()), int(sides.max())]}

    def identity(self) -> str:
        return f"{len(self):,} images ({checksum(self.indices.tobytes() + self.data.fingerprint().encode()):016x})"


def whole(data: Dataset) -> Part:
    return Part(data, np.arange(len(data)))


def open_parts(config: Config) -> tuple[Part, Part | None]:
    """--data and --val-data. A source with splits gives its train split, and its val split by default."""
    if not config.data:
        raise CgfastError("--data is required")
    wanted = ["train"] if config.val_data else ["train", "val"]
    found = [open_splits(Path(path), wanted) for path in config.data]
    for path, splits in zip(config.data, found, strict=True):
        if not {"", "train"} & splits.keys():
            raise CgfastError(f"{path} has splits, but no train split")
    data = open_dataset([splits.get("") or splits["train"] for splits in found])
    if config.uses_labels:
        data.labels_as(data.classes)
    own = [splits["val"] for splits in found if "val" in splits]
    validation = open_dataset(config.val_data, "val") if config.val_data else concatenate(own) if own else None
    return whole(data), whole(validation.matching(data.catalog.processing)) if validation else None


def select(
    train: Part, validation: Part | None, config: Config, earlier: Seen, say: Callable[[str], Any]
) -> tuple[Part, Part | None]:
    """Apply --fraction, keep validation apart from training, and hold photos out for a pretext run."""
    if config.fraction < 1:
        groups = np.arange(len(train)) if config.ignore_groups else train.group_numbers()
        train = train.take(take_fraction(train.labels, groups, config.fraction, config.seed))
    if validation:
        shared = validation.among(train.seen() | earlier)
        if shared.any():
            say(
                f"left out {shared.sum():,} of {len(shared):,} validation images: they, or their groups, are trained on"
            )
        validation = validation.take(~shared) or None
    if validation is None and config.stage == "pretext" and len(train) * HELD_OUT_SHARE >= 1:
        share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(train))
        held = partition(train.labels * config.uses_labels, train.group_numbers(), (1 - share, share), config.seed) == 1
        train, validation = train.take(~held), train.take(held) or None
    return train, validation
