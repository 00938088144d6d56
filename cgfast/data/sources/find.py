"""From whatever the user points at to a list of images with labels, groups and splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from cgfast.data.sources.archives import list_archive
from cgfast.data.sources.entries import ARCHIVE_NAME, SPLIT_NAMES, SPLITS, Entry, Kind, unreadable
from cgfast.data.sources.folders import walk
from cgfast.data.sources.manifest import annotate, pick_listed, read_manifest
from cgfast.errors import CgfastError
from cgfast.outputs import check_not_misplaced
from cgfast.text import some

MANIFEST_SUFFIXES = (".csv", ".tsv")
_AMONG_IMAGES = "an archive among loose images; unpack it to include what it holds"


@dataclass
class Source:
    entries: list[Entry]
    in_order: bool = False
    """Whether the entries must be read in order, from one thread."""
    notes: list[str] = field(default_factory=list)
    skipped: list[Entry] = field(default_factory=list)
    """Broken links and the like, which belong to no class or split."""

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
    if path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file():
        source = Source(read_manifest(path))
    elif path.is_dir() or ARCHIVE_NAME.search(path.name):
        source = _read_tree(path)
    else:
        check_not_misplaced(path, "image files")
        raise CgfastError(f"{path} is not a folder, a .csv manifest, a .txt list, or a tar or zip archive")
    if not source.entries:
        check_not_misplaced(path, "images")
        unread = f" that can be read; see {some(entry.path for entry in source.skipped)}" if source.skipped else ""
        raise CgfastError(f"found no images in {path}{unread}")
    if lists:
        source.entries, source.skipped = pick_listed(source.entries, lists), []
    if unlabelled:
        for entry in source.entries:
            entry.label = ""
    _check(path, source)
    return source


def _read_tree(path: Path) -> Source:
    """A folder or an archive, with what any manifest.csv in it adds."""
    source = _with_archives(path, list(walk(path))) if path.is_dir() else Source(*list_archive(path))
    source.entries, source.skipped, manifests = (
        [entry for entry in source.entries if entry.kind is kind]
        for kind in (Kind.IMAGE, Kind.UNREADABLE, Kind.MANIFEST)
    )
    if source.entries:
        _label_by_folders(source.entries, len(_wrappers(source.entries)) if path.is_file() else 0)
        source.notes = [annotate(source.entries, manifest, path / manifest.path) for manifest in manifests]
    return source


def _with_archives(folder: Path, found: list[Entry]) -> Source:
    """Archives count as folders where there are no more loose images than archives, as in ImageNet unpacked once.
    Among more images an archive is likelier their backup, and is reported as skipped."""
    archives = [entry for entry in found if entry.kind is Kind.ARCHIVE]
    source = Source([entry for entry in found if entry.kind is not Kind.ARCHIVE])
    are_backups = sum(entry.kind is Kind.IMAGE for entry in found) > len(archives)
    for archive in archives:
        if are_backups:
            source.entries.append(unreadable(archive.path, _AMONG_IMAGES))
            continue
        entries, in_order = list_archive(folder / archive.path)
        name = ARCHIVE_NAME.sub("", archive.path)
        wrapped = _wrappers(entries)[:1] == name.split("/")[-1:]  # train.zip often holds a folder train
        for entry in entries:
            entry.path = f"{name}/{entry.path.partition('/')[2] if wrapped else entry.path}"
        source.entries += entries
        source.in_order |= in_order
    return source


def _wrappers(entries: Sequence[Entry]) -> list[str]:
    """The folders that all the entries lie in, such as the one that an archive was made from."""
    levels = zip(*(entry.path.split("/")[:-1] for entry in entries), strict=False)
    return [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]


def _label_by_folders(entries: Sequence[Entry], skipped_levels: int) -> None:
    """The first level of folders gives the classes, or the splits if it is train/val/test."""
    folders = [entry.path.split("/")[skipped_levels:-1] for entry in entries]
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
