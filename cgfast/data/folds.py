"""Dividing labelled images into those to train on and those to test on, in one fold or several."""

from dataclasses import dataclass

import numpy as np

from cgfast.data.splits import partition
from cgfast.data.subsets import Subset
from cgfast.errors import CgfastError, check_choice


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    """What is held out."""
    train: Subset
    test: Subset


def by_group(everything: Subset, count: int, seed: int) -> list[Fold]:
    homes = partition(everything.labels, everything.group_numbers, [1] * count, seed)
    return [_hold_out(everything, str(number), homes == number) for number in range(count)]


def by_share(everything: Subset, share: float, seed: int) -> list[Fold]:
    """One fold, which trains on `share` of each class."""
    homes = partition(everything.labels, everything.group_numbers, [share, 1 - share], seed)
    return [_hold_out(everything, f"{1 - share:.0%}", homes == 1)]


def by_column(everything: Subset, column: str, seed: int) -> list[Fold]:
    """A fold for each value of a manifest's column."""
    columns = everything.data.catalog.columns
    if not columns:
        raise CgfastError(f"`hold_out` needs a column of a manifest, and {everything.data.name} has none")
    check_choice("`hold_out` column", column.lower(), columns)
    values, labels = np.array(columns[column.lower()], object)[everything.indices], everything.labels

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


def _hold_out(everything: Subset, name: str, is_tested: np.ndarray) -> Fold:
    classes, groups = everything.classes(), everything.group_numbers
    if not is_tested.any():
        raise CgfastError(f"{everything.data.name} has too few groups of images to divide that way")
    train = everything.take(~np.isin(groups, groups[is_tested]))
    if missing := set(classes) - {everything.data.classes[label] for label in np.unique(train.labels)}:
        raise CgfastError(f"holding out {name} and its groups leaves no image of {min(missing)!r} to train on")
    return Fold(name, train, everything.take(is_tested))
