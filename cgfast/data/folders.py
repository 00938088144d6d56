"""Listing the images under a folder."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cgfast.data.entries import ARCHIVE_NAME, MANIFEST, SNIFF_BYTES, Entry, is_hidden, is_image, unreadable


def _first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(SNIFF_BYTES)
    except OSError:
        return b""


def walk(
    folder: Path, prefix: str = "", with_lists: bool = False, above: frozenset[Path] = frozenset()
) -> Iterator[Entry]:
    """Images in name order, and `with_lists` manifests and archives. Links are followed, except back up the tree."""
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
            yield from walk(path, f"{name}/", with_lists, above | {real})
        elif with_lists and ARCHIVE_NAME.search(each.name):
            yield unreadable(name, "an archive among loose images; unpack it to include what it holds")
        elif each.is_file() and (
            (with_lists and each.name == MANIFEST) or is_image(each.name, partial(_first_bytes, path))
        ):
            yield Entry(name, path)
