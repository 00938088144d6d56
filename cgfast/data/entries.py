"""An image that a source lists, and the rules for which files count as images."""

import re
from collections.abc import Callable
from dataclasses import dataclass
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
    readable: bool = True
    """False when it is listed only to be reported; it then has no say in classes and splits."""

    def read(self) -> bytes:
        return read_file(self.origin) if isinstance(self.origin, Path) else self.origin()


def unreadable(path: str, reason: str) -> Entry:
    """An entry that will be reported as skipped."""

    def fail() -> bytes:
        raise BadImageError(reason)

    return Entry(path, fail, readable=False)


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part in ("__MACOSX", "@eaDir") for part in path.split("/"))


def is_image(name: str, first_bytes: Callable[[], bytes]) -> bool:
    """By its name or, failing that, by how it starts."""
    return bool(_IMAGE_NAME.search(name) or _IMAGE_START.match(first_bytes()))


def is_wanted(name: str, first_bytes: Callable[[], bytes]) -> bool:
    """An image, or the manifest that describes those around it."""
    return name.rpartition("/")[2] == MANIFEST or is_image(name, first_bytes)
