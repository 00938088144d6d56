"""Finding the image that a name in a table or list stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from cgfast.data.formats.recognise import has_image_name
from cgfast.data.sources.entries import Entry
from cgfast.data.sources.names import canonical, split_in, words

_SUFFIX = re.compile(r"\.[^./]*$")


def locate(folder: Path, name: str) -> Path | None:
    """The file that has just this path, from `folder`."""
    for spelling in dict.fromkeys((canonical(name), unicodedata.normalize("NFD", canonical(name)), name)):
        try:
            if (folder / spelling).is_file():
                return folder / spelling
        except OSError:  # too long to be a name, for one
            continue
    return None


def _ending(path: str) -> str:
    return "/".join(path.rsplit("/", 2)[-2:])


class Index:
    """A name may be an image's whole path, the end of it, or longer at the start, as paths from another machine are.
    It may lack the suffix."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries

    @cached_property
    def _by_ending(self) -> dict[str, list[tuple[str, Entry]]]:
        found = defaultdict(list)
        for entry in self.entries:
            path = canonical(entry.path)
            for spelling in {path, _SUFFIX.sub("", path) if has_image_name(path) else path}:
                for ending in {spelling.rpartition("/")[2], _ending(spelling)}:
                    found[ending].append((spelling, entry))
        return dict(found)

    @cached_property
    def _by_path(self) -> dict[str, Entry]:
        return {canonical(entry.path): entry for entry in self.entries}

    def find(self, name: str, table: str = "") -> list[Entry]:
        """All that fit equally well. `table` is the path, among the entries, of the table that has the name."""
        name, folder = canonical(name), canonical(table[: table.rfind("/") + 1])
        if exact := self._by_path.get(folder + name) or self._by_path.get(name):
            return [exact]
        fitting = [each for each in self._by_ending.get(_ending(name), ()) if f"/{each[0]}".endswith(f"/{name}")]
        if fitting:
            whole = [each for each in fitting if each[0] == folder + name]
            return _nearest([entry for _, entry in whole or fitting], table)
        parts = name.split("/")
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        spellings = (spelling for tail in tails for spelling in (folder + tail, tail))
        return next(([self._by_path[spelling]] for spelling in spellings if spelling in self._by_path), [])


def _nearest(entries: list[Entry], table: str) -> list[Entry]:
    """train/1.jpg and test/1.jpg are told apart by where the table lies, or by its being called train.csv."""
    if len(entries) == 1:
        return entries
    folder, _, name = table.rpartition("/")
    entries = [entry for entry in entries if entry.path.startswith(f"{folder}/")] or entries
    stem = _SUFFIX.sub("", name)

    def is_named_alike(level: str) -> bool:
        split, own = split_in(level), split_in(stem)
        return split[0] == own[0] if split and own else bool(words(level)) and words(level) == words(stem)

    return [entry for entry in entries if any(map(is_named_alike, entry.path.split("/")[:-1]))] or entries
