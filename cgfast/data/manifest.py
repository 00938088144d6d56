"""The text files in which users list images: CSV manifests and plain lists of names."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from cgfast.data.entries import SPLIT_NAMES, Entry
from cgfast.errors import CgfastError
from cgfast.text import some

MAX_TEXT_BYTES = 1 << 30
MAX_TITLE_LINES = 50
_ALIASES = {"paths": "path", "file": "path", "filename": "path", "labels": "label", "class": "label", "groups": "group"}
_COPY_SUFFIX = re.compile(r"(_c\d+)?(\.\w+)?$")


def _read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise CgfastError(f"{path} is larger than the limit of 1 GiB for a list of images")
    text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None:
        raise CgfastError(f"{path} is not text; save it as UTF-8")
    return str(text).removesuffix("\x1a")


def canonical(name: str) -> str:
    """One spelling for a path, whether it was typed on Windows, macOS or Linux."""
    return unicodedata.normalize("NFC", name.replace("\\", "/")).removeprefix("./")


def _column_names(cells: Sequence[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    return [_ALIASES[name] if name in _ALIASES and _ALIASES[name] not in names else name for name in names]


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and cells. The header is the first line with a `path` column, whatever the separator."""
    text = io.StringIO(_read_text(path), newline=None)
    candidates = (
        (line, separator, _column_names(next(csv.reader([title], delimiter=separator, skipinitialspace=True))))
        for line, title in enumerate(islice(text, MAX_TITLE_LINES), 1)
        for separator in sorted(",;\t|", key=title.count, reverse=True)
    )
    try:
        first, separator, header = next((found for found in candidates if "path" in found[2]), (0, "", []))
        if not header:
            raise CgfastError(f"{path} has no header line with a `path` column")
        if twice := {name for name in header if name and header.count(name) > 1}:
            raise CgfastError(f"{path} has two columns named {some(twice)}")
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        for row in reader:
            cells = [unicodedata.normalize("NFC", cell.strip()) for cell in row]
            if not any(cells) or _column_names(cells) == header:
                continue
            if any(cells[len(header) :]):
                raise CgfastError(
                    f"{path}, line {first + reader.line_num}: more cells than the header has; "
                    f"put quotes around a value that holds {separator!r}"
                )
            cells += [""] * len(header)
            yield first + reader.line_num, {name: cell for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise CgfastError(f"{path} cannot be read as CSV: {error}") from error


def _locate(folder: Path, name: str) -> Path | None:
    spellings = (canonical(name), unicodedata.normalize("NFD", canonical(name)), name)
    return next((folder / each for each in spellings if (folder / each).is_file()), None)


def read_manifest(path: Path) -> list[Entry]:
    """Paths are relative to the manifest's folder."""
    entries: dict[Path, Entry] = {}
    spellings: dict[tuple[str, str], str] = {}
    missing = []
    for line, row in read_rows(path):
        where = f"{path}, line {line}"
        for column in ("path", "label", "split"):
            if row.get(column) == "":
                raise CgfastError(f"{where}: the {column} is empty; fill it in or delete the line")
        for column in ("label", "group"):
            value = row.get(column, "")
            if (earlier := spellings.setdefault((column, " ".join(value.casefold().split())), value)) != value:
                raise CgfastError(f"{where}: the {column} {value!r} was spelled {earlier!r} before; use one spelling")
        name, label, split = row.pop("path"), row.pop("label", ""), row.pop("split", "").lower()
        if split and split not in SPLIT_NAMES:
            raise CgfastError(f"{where}: unknown split {split!r}; use train, val or test")
        if not (file := _locate(path.parent, name)):
            missing.append(f"{name} (line {line})")
            continue
        entry = Entry(canonical(name), file, label=label, split=SPLIT_NAMES.get(split, ""), columns=row or None)
        if entries.setdefault(file, entry) != entry:
            raise CgfastError(f"{where}: {name} is listed twice, with different values")
    if missing:
        raise CgfastError(f"{path} lists files that are not in {path.parent.resolve()}: {some(missing)}")
    return list(entries.values())


def pick_listed(entries: Sequence[Entry], lists: Sequence[tuple[str, Path]]) -> list[Entry]:
    """The entries that the (label, list file) pairs name, by whole path or by bare name, in the source's order.

    `scene_c1.png` is a copy of `scene.png` (as in the lists of Quan et al.), so the two form a group.
    """
    places = defaultdict(list)
    for number, entry in enumerate(entries):
        places[canonical(entry.path).rpartition("/")[2]].append(number)
    picked: dict[int, Entry] = {}
    for label, path in lists:
        missing = []
        for name in filter(None, (canonical(line.strip().strip('"')) for line in _read_text(path).splitlines())):
            found = [
                n for n in places[name.rpartition("/")[2]] if f"/{canonical(entries[n].path)}".endswith(f"/{name}")
            ]
            found = [n for n in found if canonical(entries[n].path) == name] or found
            if len(found) > 1:
                raise CgfastError(f"{path}: {name} could be any of {some(entries[n].path for n in found)}")
            if not found:
                missing.append(name)
                continue
            entry = entries[found[0]]
            columns = {"group": _COPY_SUFFIX.sub("", entry.path, count=1)} | (entry.columns or {})
            entry = replace(entry, label=label or entry.label, columns=columns)
            if picked.setdefault(found[0], entry).label != entry.label:
                raise CgfastError(f"{path}: {name} is listed under two labels")
        if missing:
            raise CgfastError(f"{path} lists images that the source does not have: {some(missing)}")
    return [picked[number] for number in sorted(picked)]
