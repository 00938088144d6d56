"""A file that a source lists, and the rules for which files count as images."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from cgfast.data.decode import read_file
from cgfast.errors import BadImageError

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}
SNIFF_BYTES = 32
MANIFEST = "manifest.csv"
ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)

# Formats that cannot be read are named too, so that they are reported and not passed over in silence.
_IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|png|webp|tiff?|bmp|gif|avif|p[bgpn]m|jp2|j2k|tga|exr|hdr|hei[cf]|jxl|psd|dng|nef|cr[23]|arw)$",
    re.IGNORECASE,
)
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|GIF8[79]a|....ftypavi[fs]|\0\0\0\x0cjP  ",
    re.DOTALL,
)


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
    return Kind.IMAGE if _IMAGE_NAME.search(path) or _IMAGE_START.match(first_bytes()) else None
