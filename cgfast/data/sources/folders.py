"""Listing the images under a folder."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from cgfast.data.formats.recognise import SNIFF_BYTES, has_image_name
from cgfast.data.sources.entries import ARCHIVE_NAME, Entry, Kind, entry_for, is_hidden, unreadable
from cgfast.outputs import CATALOG, SHARD_NAME, is_chart


def _first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(SNIFF_BYTES)
    except PermissionError:
        return b""


def walk(folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[Entry]:
    """What may matter, in name order. Links are followed, except back up the tree. A failing disk raises OSError."""
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    try:
        with os.scandir(folder) as listing:
            found = sorted((each for each in listing if not is_hidden(each.name)), key=lambda each: each.name)
    except PermissionError as error:
        yield unreadable(prefix.rstrip("/"), f"a folder that cannot be listed ({error.strerror})", Kind.LOST_FOLDER)
        return
    if not found and above:
        yield unreadable(prefix.rstrip("/"), "an empty folder", Kind.EMPTY_FOLDER)
    if any(each.name == CATALOG for each in found):
        found = [each for each in found if not SHARD_NAME.fullmatch(each.name)]
    has_only_other_files, above_next = bool(found and above), above | {real}
    for each in found:
        for entry in _entries_at(folder / each.name, each, prefix + each.name, above_next):
            has_only_other_files &= entry.kind is Kind.TEXT
            yield entry
    if has_only_other_files:
        yield unreadable(prefix.rstrip("/"), "a folder with no images", Kind.OTHER_FOLDER)


def _entries_at(path: Path, listed: os.DirEntry[str], name: str, above: frozenset[Path]) -> Iterable[Entry]:
    if listed.is_symlink() and not path.exists():
        was_one_file = has_image_name(name) or (path.suffix[1:].isalpha() and not ARCHIVE_NAME.search(name))
        return [
            unreadable(
                name, "a link to something that is not there", Kind.UNREADABLE if was_one_file else Kind.LOST_FOLDER
            )
        ]
    if listed.is_dir():
        return walk(path, f"{name}/", above)
    if listed.is_file() and not is_chart(path) and (entry := entry_for(name, path, partial(_first_bytes, path))):
        return [entry]
    return []
