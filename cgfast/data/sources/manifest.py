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

from cgfast.data.sources.entries import MANIFEST, SPLIT_NAMES, Entry
from cgfast.errors import CgfastError
from cgfast.text import some

MAX_TEXT_BYTES = 1 << 30
MAX_TITLE_LINES = 50
_ALIASES = {"paths": "path", "file": "path", "filename": "path", "labels": "label", "class": "label", "groups": "group"}
_COPY_SUFFIX = re.compile(r"(_c\d+)?(\.\w+)?$")


class _NoHeaderError(CgfastError):
    pass


def _read_text(path: Path, data: bytes | None = None) -> str:
    from charset_normalizer import from_bytes

    if data is None and path.stat().st_size > MAX_TEXT_BYTES:
        raise CgfastError(f"{path} is larger than the limit of 1 GiB for a list of images")
    text = from_bytes(
        path.read_bytes() if data is None else data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
    ).best()
    if text is None:
        raise CgfastError(f"{path} is not text; save it as UTF-8")
    return str(text).removesuffix("\x1a")


def canonical(name: str) -> str:
    """One spelling for a path, whether it was typed on Windows, macOS or Linux."""
    return unicodedata.normalize("NFC", name.replace("\\", "/")).removeprefix("./")


def _column_names(cells: Sequence[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    return [_ALIASES[name] if name in _ALIASES and _ALIASES[name] not in names else name for name in names]


def _read_rows(path: Path, data: bytes | None = None) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and cells. The header is the first line with a `path` column, whatever the separator."""
    text = io.StringIO(_read_text(path, data), newline=None)
    candidates = (
        (line, separator, _column_names(next(csv.reader([title], delimiter=separator, skipinitialspace=True))))
        for line, title in enumerate(islice(text, MAX_TITLE_LINES), 1)
        for separator in sorted(",;\t|", key=title.count, reverse=True)
    )
    try:
        first, separator, header = next((found for found in candidates if "path" in found[2]), (0, "", []))
        if not header:
            raise _NoHeaderError(f"{path} has no header line with a `path` column")
        if twice := {name for name in header if name and header.count(name) > 1}:
            raise CgfastError(f"{path} has two columns named {some(twice)}")
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        for row in reader:
            if any(separator in cell.partition("\n")[2] or ("\n" in cell.strip() and len(header) == 1) for cell in row):
                raise CgfastError(
                    f"{path}, before line {first + reader.line_num + 1}: a quote is opened and not closed"
                )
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


def _checked_rows(path: Path, data: bytes | None = None) -> list[tuple[int, str, dict[str, str]]]:
    """Each row's line, path and other cells."""
    rows = []
    spellings: dict[tuple[str, str], str] = {}
    listed: dict[str, dict[str, str]] = {}
    for line, row in _read_rows(path, data):
        where = f"{path}, line {line}"
        for column in ("path", "label", "split"):
            if row.get(column) == "":
                raise CgfastError(f"{where}: the {column} is empty; fill it in or delete the line")
        for column in ("label", "group"):
            value = row.get(column, "")
            plain = " ".join(unicodedata.normalize("NFKC", value).casefold().split()).rstrip(".\0")
            if (earlier := spellings.setdefault((column, plain), value)) != value:
                raise CgfastError(f"{where}: the {column} {value!r} was spelled {earlier!r} before; use one spelling")
        if "split" in row:
            if row["split"].lower() not in SPLIT_NAMES:
                raise CgfastError(f"{where}: unknown split {row['split']!r}; use train, val or test")
            row["split"] = SPLIT_NAMES[row["split"].lower()]
        name = row.pop("path")
        if listed.setdefault(canonical(name), row) != row:
            raise CgfastError(f"{where}: {name} is listed twice, with different values")
        if listed[canonical(name)] is row:
            rows.append((line, name, row))
    return rows


def _describe(entry: Entry, row: dict[str, str]) -> Entry:
    entry.label, entry.split = row.get("label", entry.label), row.get("split", entry.split)
    entry.columns = {key: value for key, value in row.items() if key not in ("label", "split")} or None
    return entry


def read_manifest(path: Path) -> list[Entry]:
    """Paths are relative to the manifest's folder."""
    entries, missing = [], []
    for line, name, row in _checked_rows(path):
        if file := _locate(path.parent, name):
            entries.append(_describe(Entry(canonical(name), file), row))
        else:
            missing.append(f"{name} (line {line})")
    if missing:
        raise CgfastError(f"{path} lists files that are not in {path.parent.resolve()}: {some(missing)}")
    return entries


def annotate(entries: Sequence[Entry], manifest: Entry, path: Path) -> str:
    """Give the images of a folder or archive what a manifest among them says, and return a note of it.

    Without its groups and splits, views of one scene would land on both sides. Its paths may have any start.
    """
    try:
        rows = _checked_rows(path, manifest.read())
    except _NoHeaderError as error:
        return f"{error}, so it is ignored"
    folder = manifest.path.removesuffix(MANIFEST)
    inside = {canonical(entry.path[len(folder) :]): entry for entry in entries if entry.path.startswith(folder)}
    relabelled, before = False, len(inside)
    for _, name, row in rows:
        parts = canonical(name).split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        if entry := next((inside.pop(tail) for tail in tails if tail in inside), None):
            relabelled |= row.get("label", entry.label) != entry.label
            _describe(entry, row)
    if len(inside) == before:
        raise CgfastError(f"{path} names none of the images around it; correct its paths, or rename it")
    if inside and relabelled:
        raise CgfastError(
            f"{path} gives other labels than the folders do, and leaves out {some(inside)}; use it as the source"
        )
    return (
        f"took {', '.join(rows[0][2]) or 'nothing'} from {path}"
        + f", which leaves out {len(inside):,} images" * bool(inside)
    )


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
