"""`cgfast inspect`: what a dataset holds, what it repeats, and whether it is intact."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cgfast.data import shortcuts
from cgfast.data.copies import copy_numbers
from cgfast.data.dataset import JPEG, RAW, Dataset
from cgfast.data.decode import FORMATS
from cgfast.data.store.catalog import checksum, damaged
from cgfast.data.store.mapped import MappedFile
from cgfast.text import some


def _spread(values: np.ndarray) -> dict[str, int] | None:
    if not len(values):
        return None
    return {"min": int(values.min()), "median": int(np.median(values)), "max": int(values.max())}


def _profile(data: Dataset, members: np.ndarray) -> dict[str, Any]:
    records = data.records[members]
    formats = np.bincount(records["format"], minlength=len(FORMATS))
    return {
        "samples": len(members),
        "width": _spread(data.widths[members]),
        "height": _spread(data.heights[members]),
        "formats": {name: int(count) for name, count in zip(FORMATS, formats, strict=False) if count},
        "jpeg_quality": _spread(records["quality"][records["quality"] > 0]),
    }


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


def overlap(data: Dataset, other: Dataset) -> dict[str, Any]:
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


def summarize(data: Dataset) -> dict[str, Any]:
    by_class = np.split(np.argsort(data.labels), np.cumsum(np.bincount(data.labels.clip(min=0)))[:-1])
    score = shortcuts.metadata_score(data)
    return {
        "name": data.name,
        **_profile(data, np.arange(len(data))),
        "classes": data.classes,
        "by_class": {
            name: _profile(data, part) for name, part in zip(data.classes, by_class, strict=False) if len(part)
        },
        "groups": len(set(data.groups) - {""}) + data.groups.count("") if data.groups else None,
        "columns": list(data.catalog.columns),
        "stored": {name: int((data.samples["mode"] == mode).sum()) for name, mode in (("jpeg", JPEG), ("raw", RAW))},
        "processing": asdict(data.catalog.processing),
        "conversion": data.catalog.conversion,
        "duplicates": duplicates(data),
        "near_copies": near_copies(data),
        "metadata_only": score,
        "warning": shortcuts.warning(score) if score else None,
    }


def verify(data: Dataset) -> str:
    """Check every byte against its checksum, or raise. Returns what was checked."""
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
