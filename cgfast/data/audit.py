"""`cgfast inspect`: what a dataset holds, what it repeats, and whether it is intact."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cgfast.data import shortcuts
from cgfast.data.dataset import JPEG, RAW, Dataset, MappedFile
from cgfast.data.decode import FORMATS
from cgfast.data.store.catalog import checksum, damaged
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


def duplicates(data: Dataset) -> list[list[str]]:
    """Sets of paths that have exactly the same pixels."""
    _, inverse, counts = np.unique(data.records["digest"], return_inverse=True, return_counts=True)
    sets = defaultdict(list)
    for index in np.flatnonzero(counts[inverse] > 1):
        sets[inverse[index]].append(data.paths[index])
    return list(sets.values())


def all_digests(records: np.ndarray) -> np.ndarray:
    return np.union1d(records["source_digest"], records["digest"])


def found_in(records: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Which of the records are of an image, as it came or as it was processed, that has one of the digests."""
    return np.isin(records["source_digest"], digests) | np.isin(records["digest"], digests)


def overlap(data: Dataset, other: Dataset) -> dict[str, Any]:
    """The images and groups of `data` that `other` has too."""
    return {
        "with": other.name,
        "images": [data.paths[i] for i in np.flatnonzero(found_in(data.records, all_digests(other.records)))],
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
            checksums = data.records["checksum"].tolist()
            hurt = [data.paths[i] for i in range(len(data)) if checksum(data.stored(i)) != checksums[i]]
            raise damaged(path, f"wrong checksum in {some(hurt)}" if hurt else "wrong checksum between the images")
    return "every byte matches its checksum"
