"""`cgfast convert`: sources of images to one dataset, or to one for each split."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cgfast.data.completeness import check_complete, incomplete
from cgfast.data.dividing import assign_splits, count_shared, fraction_of, leaks_between
from cgfast.data.ingest import Ingested, Ingester
from cgfast.data.jpeg import tiles
from cgfast.data.merge import gather
from cgfast.data.processing import Processing
from cgfast.data.sources.entries import Entry, has_source_name
from cgfast.data.sources.source import Source, SourceOptions
from cgfast.data.splits import SPLITS, check_fraction
from cgfast.data.store.beton import BetonWriter
from cgfast.data.store.destination import SKIPPED_HEADER, Destination, skipped_list
from cgfast.data.store.shards import ShardWriter
from cgfast.data.store.spool import Spool
from cgfast.errors import CgfastError, check_choice, check_range
from cgfast.files import write_text
from cgfast.terminal import note
from cgfast.text import csv_text, some

Writer = BetonWriter | ShardWriter


@dataclass(frozen=True)
class Options:
    source: SourceOptions = field(default_factory=SourceOptions)
    format: str = "beton"
    store: str = "original"
    processing: Processing = field(default_factory=Processing)
    tiles: bool = True
    fraction: float = 1.0
    split: Sequence[float] = ()
    """Shares of (train, test) or of (train, val, test)."""
    only: str | None = None
    ignore_groups: bool = False
    exact_copies: bool = False
    """Whether only images with the same pixels count as copies."""
    seed: int = 0
    strict: bool = False
    allow_skipped: bool = False
    overwrite: bool = False
    workers: int | None = None

    def __post_init__(self) -> None:
        check_choice("format", self.format, ("beton", "dali"))
        check_choice("store", self.store, ("original", "raw"))
        check_range("--workers", 1 if self.workers is None else self.workers, 1, 1024)
        check_fraction(self.fraction)
        if self.split and (len(self.split) not in (2, 3) or not all(0 < share < np.inf for share in self.split)):
            raise CgfastError("--split takes two or three positive shares, such as 80,20 or 80,10,10")

    @property
    def split_names(self) -> tuple[str, ...]:
        return SPLITS if len(self.split) == 3 else ("train", "test")


@dataclass
class Written:
    path: Path
    images: int
    classes: list[str]
    skipped: list[tuple[str, str]]
    """(path, reason)"""

    @property
    def skipped_list(self) -> Path:
        return skipped_list(self.path)


def convert(sources: Path | Sequence[Path], out: Path, options: Options | None = None) -> list[Written]:
    options = options or Options()
    _check_name(out)
    paths = [sources] if isinstance(sources, Path) else sources
    gathered = gather(paths, options.source, options.processing, options.only, is_divided_anew=bool(options.split))
    source, processing = gathered.source, gathered.processing
    options = replace(options, exact_copies=options.exact_copies or gathered.exact_copies)
    names = _splits_to_write(source, options)
    destination = Destination(out, names, options.format == "dali", options.overwrite)
    for message in source.notes:
        note(message)
    if source.losses and not options.allow_skipped:
        raise incomplete(some(source.losses, 3))
    ingester = Ingester(processing, options.store == "raw", _jpegtran(source, options), options.strict, options.workers)

    writers: dict[str, Writer] = {}
    with destination.writing(), ExitStack() as open_writers:

        def open_writer(name: str, most_samples: int) -> Writer:
            path = destination.staged(name)
            is_dali = options.format == "dali"
            writer = ShardWriter(path, most_samples, options.seed) if is_dali else BetonWriter(path, most_samples)
            writers[name] = open_writers.enter_context(closing(writer))
            return writer

        if options.split:
            with closing(Spool(destination.staged(names[0]).parent)) as spool:
                parts = _divide(source, names, options, ingester, spool, open_writer)
        else:
            parts = _follow_source(source, names, options, ingester, open_writer)

        _settle_other_splits(destination, parts)
        classes = _classes_left(source, parts)
        settings = {
            key: getattr(options, key) for key in ("store", "fraction", "ignore_groups", "exact_copies", "seed")
        }
        written = []
        for name, part in parts.items():
            catalog = part.label(classes, processing)
            catalog.conversion |= settings | {"split": name, "alone": len(parts) == 1}
            writers[name].finish(part.samples, catalog)
            skipped = [(entry.path, reason) for entry, reason in part.skipped]
            written.append(Written(destination.paths[name], len(part.entries), catalog.classes, skipped))

    for each in written:
        if each.skipped:
            write_text(each.skipped_list, csv_text([SKIPPED_HEADER, *each.skipped]))
        else:
            each.skipped_list.unlink(missing_ok=True)
    return written


def _check_name(out: Path) -> None:
    if out.name in ("", ".."):
        raise CgfastError(f"OUT must name the dataset to write, not {out}")
    if out.is_symlink() and Path(os.path.realpath(out)).is_symlink():
        raise CgfastError(f"{out} is a link that leads back to itself")
    if has_source_name(out.name):
        raise CgfastError(f"{out} is named like a source, not a dataset; the order is: cgfast convert SRC OUT")


def _jpegtran(source: Source, options: Options) -> str | None:
    is_copy = not options.processing and all(isinstance(entry.origin, tuple) for entry in source.entries)
    if not options.tiles or options.store == "raw" or is_copy:
        return None
    if not (program := shutil.which("jpegtran")):
        note(tiles.MISSING)
    return program


def _splits_to_write(source: Source, options: Options) -> list[str]:
    names = list(source.splits())
    if options.split:
        if len(names) > 1:
            raise CgfastError("the source already has splits; leave out --split")
        names = list(options.split_names)
    if options.only:
        if options.only not in names:
            raise CgfastError(f"the source has no {options.only} split")
        names = [options.only]
    return names


def _follow_source(
    source: Source,
    names: Sequence[str],
    options: Options,
    ingester: Ingester,
    open_writer: Callable[[str, int], Writer],
) -> dict[str, Ingested]:
    """Write the splits that the source has, or the whole of it."""
    own_splits = source.splits()
    parts: dict[str, Ingested] = {}
    for name in names:
        entries = own_splits[name]
        if options.fraction < 1 and name in ("", "train"):
            entries = [entries[row] for row in _kept_by_fraction(entries, options).tolist()]
        elif options.fraction < 1 and "train" not in names:
            note(f"--fraction thins only a training split, so {name} is whole")
        entries = entries + (source.skipped if not parts else [])
        writer = open_writer(name, len(entries))
        parts[name] = ingester.run(entries, f"convert {name}".strip(), writer.add, source.in_order)
        if not options.allow_skipped:
            check_complete(parts[name], name)
    for leak in leaks_between(parts, options.exact_copies) if len(parts) > 1 else ():
        note(leak)
    return parts


def _kept_by_fraction(entries: Sequence[Entry], options: Options) -> np.ndarray:
    return fraction_of(entries, options.fraction, options.seed, options.ignore_groups)


def _divide(
    source: Source,
    names: Sequence[str],
    options: Options,
    ingester: Ingester,
    spool: Spool,
    open_writer: Callable[[str, int], Writer],
) -> dict[str, Ingested]:
    """Make splits. Copies show only once they are decoded, so every image waits in the spool until all are."""
    whole = ingester.run(source.entries + source.skipped, "convert", spool.add, source.in_order)
    if not options.allow_skipped:
        check_complete(whole, "")
    homes = assign_splits(whole, options.split, options.seed, options.exact_copies)
    parts = {}
    places: dict[int, tuple[Writer, np.ndarray, int]] = {}
    for name in names:
        rows = np.flatnonzero(homes == options.split_names.index(name))
        if name == "train" and options.fraction < 1:
            rows = rows[_kept_by_fraction([whole.entries[row] for row in rows.tolist()], options)]
        parts[name], writer = whole.take(rows), open_writer(name, len(rows))
        places |= {row: (writer, parts[name].samples, place) for place, row in enumerate(rows.tolist())}
    for row, data in enumerate(spool.drain()):
        if row in places:
            writer, samples, place = places[row]
            writer.add(samples[place], data)
    parts[names[0]].skipped = whole.skipped
    return parts


def _settle_other_splits(destination: Destination, parts: dict[str, Ingested]) -> None:
    """An OUT-val that this conversion does not write must not stay beside splits that hold its images."""
    for split, other in destination.other_splits().items():
        if not (shared := count_shared(other, list(parts.values()))):
            note(f"{other.name} is not from this conversion; it shares no image with it, and stays")
        elif destination.may_delete(split, other):
            destination.delete_too(split)
            note(f"deleting {other.name}, of an earlier division: {shared:,} of its images are in the new splits")
        else:
            raise CgfastError(
                f"{other.name} has {shared:,} images of the new splits, and would leak, so nothing was written; "
                "move or delete it"
            )


def _classes_left(source: Source, parts: dict[str, Ingested]) -> list[str]:
    """All the source's classes, so that every split numbers them alike, but for those with only unreadable images."""
    kept = {entry.label for part in parts.values() for entry in part.entries}
    lost = {entry.label for part in parts.values() for entry, _ in part.skipped} - kept
    return [name for name in source.classes if name not in lost]
