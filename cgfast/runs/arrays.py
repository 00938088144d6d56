"""A run's .npz files. The model's card has the checksum of each, so that none can be exchanged for another run's."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import xxhash

from cgfast.errors import CgfastError
from cgfast.files import load_arrays, save_arrays
from cgfast.runs.stored import DamagedError

Arrays = dict[str, np.ndarray]


def save_checked(path: Path, arrays: Arrays) -> str:
    """Returns the checksum."""
    save_arrays(path, **arrays)
    return _checksum(arrays)


def load_checked(path: Path, names: Collection[str], checksum: str | None) -> Arrays:
    """A card of format 1 has no checksum."""
    if not path.is_file():
        raise CgfastError(f"{path} is missing")
    arrays = load_arrays(path)
    if missing := set(names) - arrays.keys():
        raise DamagedError(path, f"it has no array {min(missing)}")
    if checksum not in (None, _checksum(arrays)):
        raise CgfastError(f"{path} does not belong to the model beside it")
    return arrays


def _checksum(arrays: Arrays) -> str:
    digest = xxhash.xxh3_64()
    for name, values in sorted(arrays.items()):
        digest.update(name.encode() + values.tobytes())
    return digest.hexdigest()
