"""Listing the images under a folder."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cgfast.data.formats.recognise import SNIFF_BYTES
from cgfast.data.sources.entries import Entry, is_hidden, kind_of, unreadable
from cgfast.outputs import is_chart


def _first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(SNIFF_BYTES)
    except OSError:
        return b""


def walk(folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[Entry]:
    """Images, manifests and archives in name order. Links are followed, except back up the tree."""
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    try:
        with os.scandir(folder) as listing:
            found = sorted((each for each in listing if not is_hidden(each.name)), key=lambda each: each.name)
    except OSError as error:
        yield unreadable(prefix.rstrip("/"), f"a folder that cannot be listed ({error.strerror})")
        return
    for each in found:
        path, name = folder / each.name, prefix + each.name
        if each.is_symlink() and not path.exists():
            yield unreadable(name, "a link to something that is not there")
        elif each.is_dir():
            yield from walk(path, f"{name}/", above | {real})
        elif each.is_file() and not is_chart(path) and (kind := kind_of(name, partial(_first_bytes, path))):
            yield Entry(name, path, kind=kind)
