"""What a dataset repeats, what it shares with another, and whether it is intact."""

from collections import defaultdict
from pathlib import Path
from typing import TypedDict

import numpy as np

from cgfast.data.copies import copy_numbers
from cgfast.data.dataset import Dataset
from cgfast.data.store.catalog import checksum, damaged
from cgfast.data.store.mapped import MappedFile
from cgfast.text import some

Overlap = TypedDict("Overlap", {"with": str, "images": list[str], "near_copies": list[list[str]], "groups": list[str]})


def _sets(numbers: np.ndarray) -> list[list[int]]:
    """The positions that share a number."""
    _, inverse, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    sets = defaultdict(list)
    for index in np.flatnonzero(counts[inverse] > 1).tolist():
        sets[inverse[index]].append(index)
    return list(sets.values())


def duplicates(data: Dataset) -> list[list[str]]:
    """Sets of paths that have exactly the same pixels."""
    return [[data.paths[index] for index in members] for members in _sets(data.records["digest"])]


def near_copies(data: Dataset) -> list[list[str]]:
    """Sets of paths that show one picture, not all with the same pixels."""
    digests = data.records["digest"]
    sets = _sets(copy_numbers(digests, data.appearances))
    return [[data.paths[index] for index in members] for members in sets if len(set(digests[members])) > 1]


def all_digests(records: np.ndarray) -> np.ndarray:
    return np.union1d(records["source_digest"], records["digest"])


def found_in(records: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Which of the records are of an image, as it came or as it was processed, that has one of the digests."""
    return np.isin(records["source_digest"], digests) | np.isin(records["digest"], digests)


def overlap(data: Dataset, other: Dataset) -> Overlap:
    """The images and groups of `data` that `other` has too, and the pairs of near copies between them."""
    is_same = found_in(data.records, all_digests(other.records))
    numbers = copy_numbers(
        np.concatenate([data.records["digest"], other.records["digest"]]),
        np.concatenate([data.appearances, other.appearances]),
    ).tolist()
    twins = dict(zip(numbers[len(data) :], other.paths, strict=True))
    return {
        "with": other.name,
        "images": [data.paths[i] for i in np.flatnonzero(is_same)],
        "near_copies": [[data.paths[i], twins[numbers[i]]] for i in np.flatnonzero(~is_same) if numbers[i] in twins],
        "groups": sorted(set(data.groups or ()) & set(other.groups or ()) - {""}),
    }


def _has_stored_samples(data: Dataset) -> bool:
    return any(isinstance(store, MappedFile) for store in data.stores)


def verify(data: Dataset) -> str:
    """Check every byte against its checksum, or raise. Returns what was checked."""
    if not data.catalog.spans and data.catalog.records is not None and _has_stored_samples(data):  # several, joined
        data.integrity.confirm_all(np.arange(len(data)))
        return "every stored image matches its checksum"
    if not data.catalog.spans:
        return f"{len(data.records):,} images decode (only converted datasets have checksums)"
    root = Path(data.name)
    for name, start, stop, expected in data.catalog.spans:
        path = root / Path(name).name
        if not path.is_file():
            raise damaged(root, f"{name} is missing")
        if checksum(MappedFile(path).bytes[start : None if name else stop or None]) != expected:
            hurt = [data.paths[index] for index in range(len(data)) if not data.integrity.is_sound(index)]
            raise damaged(path, f"wrong checksum in {some(hurt)}" if hurt else "wrong checksum between the images")
    return "every byte matches its checksum"
