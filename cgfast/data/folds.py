"""Dividing labelled images into those to train on and those to test on, in one fold or several."""

from dataclasses import dataclass

import numpy as np

from cgfast.data.splits import partition
from cgfast.data.subsets import Subset
from cgfast.errors import CgfastError


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    """What is held out."""
    train: Subset
    test: Subset
    group_by: str | None = None
    """The column whose values were kept whole."""


@dataclass(frozen=True, kw_only=True)
class Scheme:
    """How training, a baseline or a study divides its images. Making one refuses settings that do not go together."""

    folds: int | None = None
    split: float | None = None
    """The share to train on, in a single fold."""
    hold_out: str | None = None
    group_by: str | None = None

    def __post_init__(self) -> None:
        ways = [name for name in ("folds", "split", "hold_out") if getattr(self, name)]
        if len(ways) > 1:
            raise CgfastError(f"give one of `{ways[0]}` and `{ways[1]}`")
        if self.group_by and self.hold_out:
            raise CgfastError("`group_by` goes with `folds`; `hold_out` makes a fold of each value by itself")
        if self.group_by and not ways:
            raise CgfastError("`group_by` says what folds keep whole; add `folds=5`, or leave it out")

    @property
    def divides(self) -> bool:
        return bool(self.folds or self.split or self.hold_out)

    def divide(self, everything: Subset, seed: int) -> list[Fold]:
        """Empty unless it `divides`."""
        if self.folds:
            return by_group(everything, self.folds, seed, self.group_by)
        if self.split:
            return by_share(everything, self.split, seed, self.group_by)
        if self.hold_out:
            return by_column(everything, self.hold_out, seed)
        return []


def by_group(everything: Subset, count: int, seed: int, group_by: str | None = None) -> list[Fold]:
    homes = _deal(everything, [1] * count, seed, group_by)
    return [_hold_out(everything, str(number), homes == number, group_by) for number in range(count)]


def by_share(everything: Subset, share: float, seed: int, group_by: str | None = None) -> list[Fold]:
    """One fold, which trains on `share` of each class."""
    homes = _deal(everything, [share, 1 - share], seed, group_by)
    return [_hold_out(everything, f"{1 - share:.0%}", homes == 1, group_by)]


def by_column(everything: Subset, column: str, seed: int) -> list[Fold]:
    """A fold for each value of a manifest's column."""
    values, labels = everything.column(column, "hold_out"), everything.labels

    # Photos have no renderer. A value that is empty or has a whole class cannot be held out, so its groups are dealt.
    spread = {""}
    for label in np.unique(labels):
        if len(own := set(values[labels == label])) == 1:
            spread |= own
    held = np.array(sorted(set(values) - spread), object)
    if len(held) < 2:
        raise CgfastError(f"`hold_out` needs a class that comes with two values or more of {column!r}")
    is_dealt = np.isin(values, list(spread))
    if is_dealt.any():
        homes = partition(labels[is_dealt], everything.group_numbers[is_dealt], [1] * len(held), seed)
        values[is_dealt] = held[homes]
    return [_hold_out(everything, value, values == value) for value in held]


def _deal(everything: Subset, shares: list[float], seed: int, group_by: str | None) -> np.ndarray:
    units = everything.units(group_by)
    if group_by:
        _check_enough(everything, units, len(shares), group_by)
    return partition(everything.labels, units, shares, seed)


def _check_enough(everything: Subset, units: np.ndarray, parts: int, column: str) -> None:
    values, classes = everything.column(column, "group_by"), everything.classes()
    if not any(values):
        raise CgfastError(f"the `group_by` column {column!r} is empty in {everything.data.name}")
    labels = everything.labels_as(classes)
    counts = [len(np.unique(units[labels == label])) for label in range(len(classes))]
    few = f"{everything.data.name} has too few values of {column!r}"
    joined = "values that share a group or a copy of a picture count as one"
    if min(counts) < 2:
        raise CgfastError(
            f"{few} for `group_by`: all of {classes[counts.index(min(counts))]!r} has one ({joined}), so it cannot be "
            "both trained and tested on; choose another column, or leave cells empty where it does not apply"
        )
    if max(counts) < parts:
        raise CgfastError(f"{few} for {parts} folds: no class has more than {max(counts)} ({joined}); lower `folds`")


def _hold_out(everything: Subset, name: str, is_tested: np.ndarray, group_by: str | None = None) -> Fold:
    classes, groups = everything.classes(), everything.group_numbers
    if not is_tested.any():
        raise CgfastError(f"{everything.data.name} has too few groups of images to divide that way")
    train = everything.take(~np.isin(groups, groups[is_tested]))
    if missing := set(classes) - {everything.data.classes[label] for label in np.unique(train.labels)}:
        raise CgfastError(f"holding out {name} and its groups leaves no image of {min(missing)!r} to train on")
    return Fold(name, train, everything.take(is_tested), group_by)
