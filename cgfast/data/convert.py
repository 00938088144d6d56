"""`cgfast convert`: a source of images to one dataset, or to one for each split."""

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cgfast.data.ingest import Ingester
from cgfast.data.jpeg import tiles
from cgfast.data.processing import Processing
from cgfast.data.sources.entries import SPLITS, Entry
from cgfast.data.sources.find import MANIFEST_SUFFIXES, Source, find_images
from cgfast.data.splits import group_numbers, partition, take_fraction
from cgfast.data.store.beton import BetonWriter
from cgfast.data.store.catalog import checksum
from cgfast.data.store.shards import ShardWriter
from cgfast.errors import BadImageError, CgfastError, check_choice, check_range
from cgfast.files import atomic, check_new, remove_abandoned, write_text
from cgfast.outputs import CATALOG
from cgfast.terminal import note
from cgfast.text import csv_text


@dataclass(frozen=True)
class Options:
    format: str = "beton"
    store: str = "original"
    processing: Processing = field(default_factory=Processing)
    tiles: bool = True
    fraction: float = 1.0
    split: Sequence[float] = ()
    """Shares of (train, test) or of (train, val, test)."""
    only: str | None = None
    lists: Sequence[tuple[str, Path]] = ()
    unlabelled: bool = False
    ignore_groups: bool = False
    seed: int = 0
    strict: bool = False
    overwrite: bool = False
    workers: int | None = None


@dataclass
class Written:
    path: Path
    images: int
    classes: list[str]
    skipped: list[tuple[str, str]]

    @property
    def skipped_list(self) -> Path:
        return self.path.with_name(f"{self.path.name}.skipped.csv")


def convert(source_path: Path, out: Path, options: Options | None = None) -> list[Written]:
    options = options or Options()
    check_choice("format", options.format, ("beton", "dali"))
    check_choice("store", options.store, ("original", "raw"))
    check_range("--workers", 1 if options.workers is None else options.workers, 1, 1024)
    if out.name in ("", ".."):
        raise CgfastError(f"OUT must name the dataset to write, not {out}")
    source = find_images(source_path, options.lists, options.unlabelled)
    parts = _choose(source, options)
    paths = {name: out if len(parts) == 1 else out.with_stem(f"{out.stem}-{name}") for name in parts}
    for path in paths.values():
        _check_target(path, options)

    wants_tiles = options.tiles and options.store == "original"
    jpegtran = shutil.which("jpegtran") if wants_tiles else None
    for message in source.notes + [tiles.MISSING] * (wants_tiles and not jpegtran):
        note(message)
    ingester = Ingester(options.processing, options.store == "raw", jpegtran, options.strict, options.workers)
    settings = {key: getattr(options, key) for key in ("store", "fraction", "ignore_groups", "seed")}
    written: list[Written] = []
    taken: set[int] = set()
    with ExitStack() as unfinished:  # no split takes its name until all are whole
        for name, entries in parts.items():
            remove_abandoned(paths[name])
            partial = unfinished.enter_context(atomic(paths[name]))
            dali = options.format == "dali"
            writer = ShardWriter(partial, len(entries), options.seed) if dali else BetonWriter(partial, len(entries))
            with closing(writer):
                entries, title = entries + source.skipped * (not written), f"convert {name}".strip()
                result = ingester.run(entries, source.classes, title, writer.add, source.in_order, taken)
                if options.split:  # copies that differ in their bytes show only now
                    taken.update(result.catalog.records["digest"].tolist())  # type: ignore[index]
                result.catalog.conversion |= settings | {"split": name}
                writer.finish(result.samples, result.catalog)
            written.append(Written(paths[name], len(result.kept), result.catalog.classes, result.skipped))
    for each in written:
        if each.skipped:
            write_text(each.skipped_list, csv_text([("path", "reason"), *each.skipped]))
        else:
            each.skipped_list.unlink(missing_ok=True)
    return written


def _check_target(path: Path, options: Options) -> None:
    if path.is_dir() and any(path.iterdir()) and not (path / CATALOG).is_file():
        raise CgfastError(f"{path} is a folder that cgfast did not write; the order is: cgfast convert SRC OUT")
    if path.suffix.lower() in (*MANIFEST_SUFFIXES, ".txt", ".zip", ".tar", ".gz", ".tgz"):
        raise CgfastError(f"{path} is named like a source, not a dataset; the order is: cgfast convert SRC OUT")
    if path.exists() and path.is_dir() != (options.format == "dali"):
        raise CgfastError(f"{path} already exists, and is not of --format {options.format}; choose another name")
    if not path.is_dir() or any(path.iterdir()):
        check_new(path, options.overwrite)


def _choose(source: Source, options: Options) -> dict[str, list[Entry]]:
    """The entries of each dataset to write. `fraction` thins the training set only."""
    parts = source.splits()
    if options.split:
        if "" not in parts:
            raise CgfastError("the source already has splits; leave out --split")
        if len(options.split) not in (2, 3) or not all(0 < share < np.inf for share in options.split):
            raise CgfastError("--split takes two or three positive shares, such as 80,20 or 80,10,10")
        homes = partition(*_strata(source.entries, options, join_copies=True), options.split, options.seed)
        names = SPLITS if len(options.split) == 3 else SPLITS[::2]
        parts = {name: [source.entries[i] for i in np.flatnonzero(homes == n)] for n, name in enumerate(names)}
        if not all(parts.values()):
            raise CgfastError(f"the source has too few groups of images for {len(parts)} splits")
    if options.only:
        if options.only not in parts:
            raise CgfastError(f"the source has no {options.only} split")
        parts = {options.only: parts[options.only]}
    if options.fraction != 1:
        name = next(iter(parts))
        chosen = take_fraction(*_strata(parts[name], options), options.fraction, options.seed)
        parts[name] = [parts[name][i] for i in chosen]
    return parts


def _strata(entries: Sequence[Entry], options: Options, join_copies: bool = False) -> tuple[np.ndarray, np.ndarray]:
    # --ignore-groups is for sampling a fraction as the paper did; a split that ignored them would leak.
    grouped = join_copies or not options.ignore_groups
    groups = [(entry.columns or {}).get("group", "") for entry in entries] if grouped else None
    labels = np.array([entry.label for entry in entries])
    return labels, group_numbers(len(entries), groups, _file_digests(entries) if join_copies else None)


def _file_digests(entries: Sequence[Entry]) -> np.ndarray:
    """Equal for copies of one file. Only files of the same length can be copies, so only those are read."""
    sizes = [entry.origin.stat().st_size if isinstance(entry.origin, Path) else entry.size_bytes for entry in entries]
    counts = Counter(sizes)
    digests = np.arange(len(entries), dtype=np.uint64)
    for number, entry in enumerate(entries):
        if counts[sizes[number]] > 1:
            with suppress(BadImageError):
                digests[number] = checksum(entry.read())
    return digests
