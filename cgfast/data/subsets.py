"""Some of a dataset's images, and the ways to choose those that a model trains and validates on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cgfast.data.dataset import Dataset, concatenate
from cgfast.data.opening import open_dataset, open_splits
from cgfast.data.splits import group_numbers, partition, take_fraction
from cgfast.data.store.catalog import checksum
from cgfast.errors import CgfastError, check_choice
from cgfast.text import simplest_spelling

Source = Path | Dataset


@dataclass(frozen=True, eq=False)
class Subset:
    data: Dataset
    indices: np.ndarray

    @classmethod
    def whole(cls, data: Dataset) -> Self:
        return cls(data, np.arange(len(data)))

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def records(self) -> np.ndarray:
        return self.data.records[self.indices]

    @property
    def labels(self) -> np.ndarray:
        return self.data.labels[self.indices]

    @property
    def group_numbers(self) -> np.ndarray:
        return self.data.group_numbers[self.indices]

    @property
    def paths(self) -> list[str]:
        return [self.data.paths[index] for index in self.indices.tolist()]

    def column(self, name: str, setting: str) -> np.ndarray:
        """Each image's cell in a column of the manifest. `setting` is the one that named it, for errors."""
        columns = self.data.catalog.columns
        if not columns:
            raise CgfastError(f"`{setting}` needs a column of a manifest, and {self.data.name} has none")
        check_choice(f"`{setting}` column", name.lower(), columns)
        return np.array(columns[name.lower()], object)[self.indices]

    def units(self, column: str | None) -> np.ndarray:
        """A number an image, shared by all that a chain of groups, copies and values of the column joins.

        An empty cell joins nothing, and two spellings of a value are one. As with `group_numbers`, which these are
        without a column, the number is the dataset's first index in the unit, and so is the same in every subset.
        """
        if column is None:
            return self.group_numbers
        values = [simplest_spelling(cell) for cell in Subset.whole(self.data).column(column, "group_by")]
        return group_numbers(len(self.data), values, self.data.group_numbers)[self.indices]

    def labels_as(self, classes: list[str]) -> np.ndarray:
        return self.data.labels_as(classes, self.indices)[self.indices]

    def classes(self) -> list[str]:
        """Those that have images here, of which there must be two to learn from."""
        classes = [self.data.classes[label] for label in np.unique(self.labels_as(self.data.classes))]
        if len(classes) < 2:
            raise CgfastError(f"training needs two classes or more, and {self.data.name} has only {classes[0]!r}")
        return classes

    def short_sides(self) -> tuple[int, int]:
        """The least and the greatest."""
        sides = np.minimum(self.data.widths, self.data.heights)[self.indices]
        return int(sides.min()), int(sides.max())

    def identity(self) -> str:
        """The same for the same images of the same pixels and labels, whatever the dataset's name or format."""
        return f"{len(self):,} images ({checksum(self.indices.tobytes() + self.data.fingerprint().encode()):016x})"

    def take(self, positions: np.ndarray | slice) -> "Subset":
        return Subset(self.data, self.indices[positions])

    def fraction(self, share: float, seed: int, by_image: bool = False) -> "Subset":
        """About that share of each class, in whole groups unless `by_image`."""
        if share == 1:
            return self
        groups = np.arange(len(self)) if by_image else self.group_numbers
        return self.take(take_fraction(self.labels, groups, share, seed))

    def hold_out(self, share: float, seed: int, by_class: bool) -> tuple["Subset", "Subset"]:
        """The rest, and about that share in whole groups."""
        strata = self.labels if by_class else np.zeros(len(self), np.int64)
        is_held = partition(strata, self.group_numbers, (1 - share, share), seed) == 1
        return self.take(~is_held), self.take(is_held)

    def with_exact_copies(self) -> "Subset":
        return Subset(self.data.with_exact_copies(), self.indices)


def open_for_training(sources: Sequence[Source], validation_sources: Sequence[Source]) -> tuple[Subset, Subset | None]:
    """Images to train and to validate on. A source with splits gives its train split, and its val split by default."""
    wanted = ["train"] if validation_sources else ["train", "val"]
    training, own_validation = [], []
    for source in sources:
        splits = {"": source} if isinstance(source, Dataset) else open_splits(source, wanted)
        if not {"", "train"} & splits.keys():
            raise CgfastError(f"{source} has splits, but no train split")
        training.append(splits[""] if "" in splits else splits["train"])
        if "val" in splits:
            own_validation.append(splits["val"])
    data = open_dataset(training)
    if validation_sources:
        validation = open_dataset(validation_sources, "val")
    elif own_validation:
        validation = concatenate(own_validation)
    else:
        return Subset.whole(data), None
    return Subset.whole(data), Subset.whole(validation.matching(data.processing))
