"""What a model has been trained on, by which leaks into validation and test images are found."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cgfast.data.audit import all_digests, found_in
from cgfast.data.store.catalog import checksum
from cgfast.data.subsets import Subset
from cgfast.errors import CgfastError
from cgfast.text import some


def _no_hashes() -> np.ndarray:
    return np.zeros(0, np.uint64)


def group_hashes(names: Iterable[str]) -> np.ndarray:
    """Names may be of any length, and an array of strings gives every one the room of the longest."""
    return np.array([checksum(name.encode(errors="surrogatepass")) for name in names], np.uint64)


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images, known by the hashes of their pixels, and the hashes of their groups' names."""

    digests: np.ndarray = field(default_factory=_no_hashes)
    groups: np.ndarray = field(default_factory=_no_hashes)

    @classmethod
    def of(cls, images: Subset) -> Self:
        groups = images.data.groups
        names = {groups[index] for index in images.indices.tolist()} - {""} if groups else set()
        return cls(all_digests(images.records), np.sort(group_hashes(names)))

    def __or__(self, other: "ImageSet") -> "ImageSet":
        return ImageSet(np.union1d(self.digests, other.digests), np.union1d(self.groups, other.groups))

    def has_images(self, images: Subset) -> np.ndarray:
        return found_in(images.records, self.digests)

    def has_groups(self, images: Subset) -> np.ndarray:
        if not (groups := images.data.groups):
            return np.zeros(len(images), bool)
        return np.isin(group_hashes(groups[index] for index in images.indices.tolist()), self.groups)

    def has_images_or_groups(self, images: Subset) -> np.ndarray:
        return self.has_images(images) | self.has_groups(images)

    def check_excludes(self, tests: Subset, advice: str) -> None:
        findings = {
            "were in the training set": self.has_images(tests),
            "belong to groups that were in the training set": self.has_groups(tests),
        }
        for finding, is_leaked in findings.items():
            if is_leaked.any():
                raise CgfastError(
                    f"{is_leaked.sum():,} of the {len(tests):,} test images {finding} "
                    f"({some(tests.take(is_leaked).paths, 3)}), so the score would flatter. {advice}"
                )


@dataclass(frozen=True, eq=False)
class TrainingHistory:
    """Of some weights, through all the runs that led to them."""

    labelled: ImageSet = field(default_factory=ImageSet)
    unlabelled: ImageSet = field(default_factory=ImageSet)
    """Photos of self-supervised pretraining."""
    validation: ImageSet = field(default_factory=ImageSet)
    """Of the last run alone, whose calibration they set."""
    is_complete: bool = True
    """False if one of the runs had lost its record, so that any image may have been trained on."""

    @property
    def may_hold_labels(self) -> bool:
        return len(self.labelled.digests) > 0 or not self.is_complete

    def after(self, train: Subset, validation: Subset | None, with_labels: bool) -> "TrainingHistory":
        """Once the weights have been trained on these images too."""
        history = replace(self, validation=ImageSet(ImageSet.of(validation).digests) if validation else ImageSet())
        if with_labels:
            return replace(history, labelled=self.labelled | ImageSet.of(train))
        return replace(history, unlabelled=self.unlabelled | ImageSet.of(train))

    def check_excludes(self, tests: Subset, weights_name: str) -> None:
        """For starting weights, whose descendant is to be scored on `tests`."""
        if not self.is_complete:
            raise CgfastError(
                f"the record of what {weights_name} was trained on (seen.npz) is lost, so these images cannot be "
                "checked against it. Restore it; or, if you know them to be new to it, start from its exported backbone"
            )
        self.labelled.check_excludes(tests, f"They were trained on by {weights_name}; test on others")
