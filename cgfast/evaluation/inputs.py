"""What `Detector.predict` accepts: files, folders, manifests, datasets, arrays and Pillow images."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cgfast.data.dataset import Dataset
from cgfast.data.decode import MAX_PIXELS, decode, to_rgb
from cgfast.data.opening import open_dataset
from cgfast.data.processing import Processing
from cgfast.data.sources.entries import Entry, Kind, is_table, unreadable
from cgfast.data.sources.folders import walk
from cgfast.data.sources.manifest import read_manifest
from cgfast.data.sources.source import SourceOptions
from cgfast.data.store.destination import finish_replacing
from cgfast.errors import BadImageError, CgfastError
from cgfast.outputs import HEATMAP_SUFFIX, is_converted


class Input(NamedTuple):
    path: str | None
    load: Callable[[], np.ndarray]
    processing: Processing
    """What the loaded pixels still need."""


def expand(given: Any, processing: Processing) -> Iterator[Input]:
    if isinstance(given, str | os.PathLike):
        finish_replacing(Path(given))
        if is_converted(Path(given)):
            given = open_dataset(given)
    if isinstance(given, Input):
        yield given
    elif isinstance(given, Dataset):
        steps = processing.remaining(given.processing, given.name)
        yield from (Input(path, partial(given.image, index), steps) for index, path in enumerate(given.paths))
    elif isinstance(given, str | os.PathLike):
        for entry in _entries(Path(given)):
            yield Input(entry.path, partial(_from_entry, entry), processing)
    elif isinstance(given, Image.Image):
        # Read here, not on a worker thread: the caller may close or reuse the image as soon as we ask for the next.
        yield Input(getattr(given, "filename", "") or None, _now(given), processing)
    elif isinstance(given, np.ndarray) and given.ndim != 4:
        yield Input(None, _from_array(given), processing)
    elif isinstance(given, Iterable) and not isinstance(given, bytes) and not hasattr(given, "is_cuda"):
        for each in given:
            yield from expand(each, processing)
    else:
        raise CgfastError(f"cannot predict on {type(given).__name__}; give paths, NumPy arrays or Pillow images")


def _entries(path: Path) -> Iterator[Entry]:
    if is_table(path):
        for entry in read_manifest(path, SourceOptions(unlabelled=True), missing_ok=True).entries:
            yield replace(entry, path=str(path.parent / entry.path))
        return
    if not path.is_dir():
        yield Entry(str(path), path)
        return
    empty = True
    for entry in walk(path, f"{path}/".removeprefix("./")):
        if entry.kind in (Kind.IMAGE, Kind.UNREADABLE, Kind.LOST_FOLDER) and not entry.path.endswith(HEATMAP_SUFFIX):
            empty = False
            yield entry
    if empty:
        yield unreadable(str(path), "no images in this folder")


def _from_entry(entry: Entry) -> np.ndarray:
    return decode(entry.read(), name=entry.path).pixels


def _now(image: Image.Image) -> Callable[[], np.ndarray]:
    try:
        return to_rgb(image).view
    except (OSError, BadImageError) as error:
        return partial(_from_entry, unreadable("", str(error)))


def _from_array(array: np.ndarray) -> Callable[[], np.ndarray]:
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if array.dtype not in (np.uint8, np.uint16) or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise CgfastError(
            f"an image array must be uint8 or uint16, H x W (x 3 or 4) in RGB order, not {array.dtype} {array.shape}"
        )
    levels = array if array.dtype == np.uint8 else np.rint(array / 257).astype(np.uint8)
    if levels.shape[2:] == (3,) and 0 < levels.size <= 3 * MAX_PIXELS:
        return levels.copy().view
    return _now(Image.fromarray(levels))
