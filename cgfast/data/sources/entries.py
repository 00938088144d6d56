"""A file that a source lists, and the rules for which files count as images."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from cgfast.data.formats.recognise import has_image_name, starts_like_image
from cgfast.data.reading import read_file
from cgfast.errors import BadImageError

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}
MANIFEST = "manifest.csv"
ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)


class Kind(Enum):
    IMAGE = auto()
    MANIFEST = auto()
    ARCHIVE = auto()
    UNREADABLE = auto()
    """Listed only to be reported; it has no say in classes and splits."""


@dataclass(slots=True)
class Entry:
    path: str
    """As the source names it, with forward slashes."""
    origin: Path | Callable[[], bytes]
    """A file, or what reads it out of an archive."""
    size_bytes: int = -1
    """Known only within archives."""
    label: str = ""
    split: str = ""
    columns: dict[str, str] | None = None
    kind: Kind = Kind.IMAGE
    problem: str = ""
    """Why it is unreadable."""

    def read(self) -> bytes:
        return read_file(self.origin) if isinstance(self.origin, Path) else self.origin()


def unreadable(path: str, reason: str) -> Entry:
    """An entry that will be reported as skipped."""

    def fail() -> bytes:
        raise BadImageError(reason)

    return Entry(path, fail, kind=Kind.UNREADABLE, problem=reason)


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part in ("__MACOSX", "@eaDir") for part in path.split("/"))


def kind_of(path: str, first_bytes: Callable[[], bytes]) -> Kind | None:
    """By its name or, failing that, by how it starts. None for a file that is of no concern."""
    if ARCHIVE_NAME.search(path):
        return Kind.ARCHIVE
    if path.rpartition("/")[2] == MANIFEST:
        return Kind.MANIFEST
    return Kind.IMAGE if has_image_name(path) or starts_like_image(first_bytes()) else None
