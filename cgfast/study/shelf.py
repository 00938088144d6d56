"""Where a study keeps its cells and its pretraining. A folder is known by the identity that is saved in it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from cgfast.data.store.catalog import checksum
from cgfast.errors import CgfastError
from cgfast.log import log
from cgfast.runs.record import Identity, without_what_is_off
from cgfast.runs.stored import read_object, typed, write_object

IDENTITY_FILE = "identity.json"


@dataclass(frozen=True)
class Place:
    path: Path
    identity: Identity
    is_started: bool
    is_version_1: bool
    """Whether that format named the folder."""

    def label(self) -> None:
        write_object(self.path / IDENTITY_FILE, {"identity": self.identity})


class Shelf:
    """The folders in one folder, as they were when it was made."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_identity: dict[str, list[Path]] = {}
        self._unlabelled: set[Path] = set()
        self._new: dict[str, Path] = {}
        for folder in sorted(path.glob("*/")):
            if (identity := _read_label(folder)) is None:
                self._unlabelled.add(folder)
            else:
                self._by_identity.setdefault(_text(identity), []).append(folder)

    def __bool__(self) -> bool:
        return bool(self._by_identity or self._unlabelled)

    def find(self, title: str, identity: Identity, version_1_folder: Path | None) -> Place:
        """The folder that has that identity, or else a name for it, which jobs that run side by side all come to."""
        text = _text(identity)
        own = self.path / f"{slug(title)}-{checksum(text.encode()):016x}"
        found = self._by_identity.get(text) or [
            each for each in (own, version_1_folder) if each and each in self._unlabelled
        ]
        if not found:
            return Place(self._new.setdefault(text, own), identity, is_started=False, is_version_1=False)
        path = next((each for each in (own, version_1_folder) if each and each in found), found[0])
        return Place(path, identity, is_started=True, is_version_1=path == version_1_folder)


def slug(title: str) -> str:
    return re.sub(r"\W+", "-", title, flags=re.ASCII)[:100]


def _text(identity: Identity) -> str:
    return json.dumps(without_what_is_off(identity), sort_keys=True)


def _read_label(folder: Path) -> Identity | None:
    path = folder / IDENTITY_FILE
    try:
        return typed(read_object(path).get("identity"), Identity, path) if path.exists() else None
    except (CgfastError, OSError) as error:
        log.warning(f"{error}; going by the folder's name")
        return None
