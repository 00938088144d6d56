"""Checking, before the work, the files that reports and tables will be written to."""

import os
from collections.abc import Iterable
from pathlib import Path

from cgfast.errors import CgfastError
from cgfast.files import check_new


def check_destinations(inputs: Iterable[object], overwrite: bool, **destinations: Path | None) -> None:
    """The keywords are the settings' names. `overwrite` never lets a file replace one of the `inputs`."""
    wanted = {name: path for name, path in destinations.items() if path}
    if not wanted:
        return
    uses = {Path(each).resolve(): "is an input" for each in inputs if isinstance(each, str | os.PathLike)}
    for name, path in wanted.items():
        if use := "is a folder" if path.is_dir() else uses.get(path.resolve()):
            raise CgfastError(f"{path} {use}; give `{name}` the name of a file of its own")
        uses[path.resolve()] = f"is given as `{name}` too"
        check_new(path, overwrite)
