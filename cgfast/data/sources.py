"""From whatever the user points at to a list of images with labels, groups and splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cgfast.data.archives import ARCHIVE_NAME, list_archive
from cgfast.data.entries import SPLIT_NAMES, SPLITS, Entry, is_hidden
from cgfast.data.folders import walk
from cgfast.data.manifest import canonical, pick_listed, read_manifest, read_rows
from cgfast.errors import CgfastError
from cgfast.text import some

MANIFEST_SUFFIXES = (".csv", ".tsv")
FOLDER_MANIFEST = "manifest.csv"


@dataclass
class Source:
    entries: list[Entry]
    in_order: bool = False
    """Whether the entries must be read in order, from one thread."""
    notes: list[str] = field(default_factory=list)

    @property
    def classes(self) -> list[str]:
        return sorted({entry.label for entry in self.entries} - {""})

    def splits(self) -> dict[str, list[Entry]]:
        """Entries by split, or all under "" when there are no splits."""
        parts = {name: [entry for entry in self.entries if entry.split == name] for name in ("", *SPLITS)}
        return {name: part for name, part in parts.items() if part}


def find_images(path: Path, lists: Sequence[tuple[str, Path]] = (), unlabelled: bool = False) -> Source:
    if not path.exists():
        raise CgfastError(f"{path} does not exist")
    if path.suffix.lower() == ".txt" and path.is_file():
        return find_images(path.parent, [("", path), *lists], unlabelled)
    is_manifest = path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file()
    if is_manifest:
        source = Source(read_manifest(path))
    elif path.is_dir():
        source = _read_folder(path)
    elif ARCHIVE_NAME.search(path.name):
        source = Source(*list_archive(path))
    else:
        raise CgfastError(f"{path} is not a folder, a .csv manifest, a .txt list, or a tar or zip archive")
    if not source.entries:
        raise CgfastError(f"found no images in {path}")
    if not is_manifest:
        _label_by_folders(source.entries, unwrap=path.is_file())
    if lists:
        source.entries = pick_listed(source.entries, lists)
    if unlabelled:
        for entry in source.entries:
            entry.label = ""
    _check(path, source)
    return source


def _read_folder(folder: Path) -> Source:
    source = Source(list(walk(folder)))
    if not source.entries:  # ImageNet, unpacked once, is a folder of tars
        for archive in sorted(folder.iterdir()):
            if ARCHIVE_NAME.search(archive.name) and not is_hidden(archive.name):
                entries, in_order = list_archive(archive)
                for entry in entries:
                    entry.path = f"{ARCHIVE_NAME.sub('', archive.name)}/{entry.path}"
                source.entries += entries
                source.in_order |= in_order
    elif (manifest := folder / FOLDER_MANIFEST).is_file():
        # Without its groups, views of one scene would land on both sides of a split.
        rows = {canonical(row.pop("path")): row for _, row in read_rows(manifest)}
        for entry in source.entries:
            row = rows.get(canonical(entry.path), {})
            entry.columns = {key: value for key, value in row.items() if key not in ("label", "split")} or None
        if taken := sorted({key for entry in source.entries for key in entry.columns or ()}):
            source.notes.append(f"took {', '.join(taken)} from {manifest}")
    return source


def _label_by_folders(entries: Sequence[Entry], unwrap: bool) -> None:
    """The first level of folders gives the classes, or the splits if it is train/val/test."""
    folders = [entry.path.split("/")[:-1] for entry in entries]
    while unwrap and all(parts and parts[0] == folders[0][0] for parts in folders):
        folders = [parts[1:] for parts in folders]  # the folder that an archive was made from
    first_level = {parts[0].lower() for parts in folders if parts}
    has_splits = bool(first_level) and first_level <= SPLIT_NAMES.keys()
    if not has_splits and {"train", "training"} & first_level and {"val", "validation", "test"} & first_level:
        raise CgfastError(
            f"the first level has both splits and other folders ({some(sorted(first_level - SPLIT_NAMES.keys()))}); "
            "point at one split, or move the others away"
        )
    for entry, parts in zip(entries, folders, strict=True):
        if has_splits and parts:
            entry.split = SPLIT_NAMES[parts.pop(0).lower()]
        entry.label = parts[0] if parts else ""


def _check(path: Path, source: Source) -> None:
    splits = source.splits()
    if not splits:
        raise CgfastError(f"the lists name no images in {path}")
    if "" in splits and len(splits) > 1:
        raise CgfastError(f"{path} has images outside its split folders: {some(entry.path for entry in splits[''])}")
    for entries in splits.values():
        loose = [entry.path for entry in entries if not entry.label]
        if 0 < len(loose) < len(entries):
            raise CgfastError(
                f"{path} has class folders, and also images in none of them: {some(loose)}. "
                "Move those, or convert with --unlabelled"
            )
    homes: dict[str, str] = {}
    for entry in source.entries:
        group = (entry.columns or {}).get("group")
        if group and homes.setdefault(group, entry.split) != entry.split:
            raise CgfastError(
                f"{path}: the group {group!r} is in both {homes[group]} and {entry.split}, which would leak"
            )
