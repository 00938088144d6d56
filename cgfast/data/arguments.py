"""Checking what callers give the public functions, so that a mistake is a CgfastError."""

import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any

from cgfast.data.dataset import Dataset
from cgfast.errors import CgfastError
from cgfast.keywords import checked

PathLike = str | os.PathLike[str]
Data = Dataset | PathLike | Iterable[Dataset | PathLike]


def refusing_wrong_calls[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For an argument that is missing, unknown or one too many."""
    expected = signature(function)

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            expected.bind(*arguments, **keywords)
        except TypeError as error:
            raise CgfastError(f"{function.__name__}({', '.join(expected.parameters)}): {error}") from None
        return function(*arguments, **keywords)

    return call


def paths_or_datasets(name: str, data: Any) -> list[Path | Dataset]:
    """The one or more that the argument `name` holds."""
    if isinstance(data, Dataset):
        return [data]
    if isinstance(data, str | os.PathLike):
        return [checked(name, data, Path)]
    refusal = CgfastError(f"`{name}` cannot be {reprlib.repr(data)}: expected a path, a dataset or a list of those")
    if isinstance(data, bytes | Mapping):
        raise refusal
    try:
        members = list(data)
    except TypeError:
        raise refusal from None
    if not members:
        raise CgfastError("no dataset was given")
    if not all(isinstance(member, Dataset | str | os.PathLike | list | tuple) for member in members):
        raise refusal
    return [each for member in members for each in paths_or_datasets(name, member)]


def path_of(source: Path | Dataset) -> Path:
    """What a source is called. That of a dataset need not exist."""
    return Path(source.name) if isinstance(source, Dataset) else source
