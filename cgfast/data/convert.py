"""`cgfast convert`: sources of images to one dataset, or to one for each split."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cgfast.data.copies import copy_numbers
from cgfast.data.formats.recognise import has_image_name
from cgfast.data.ingest import Ingested, Ingester
from cgfast.data.jpeg import tiles
from cgfast.data.merge import gather
from cgfast.data.processing import Processing
from cgfast.data.sources.entries import Entry, Kind, has_source_name
from cgfast.data.sources.source import Source, SourceOptions
from cgfast.data.splits import SPLITS, check_fraction, group_numbers, stable_partition
from cgfast.data.store.beton import BetonWriter
from cgfast.data.store.catalog import checksum
from cgfast.data.store.destination import Destination, skipped_list
from cgfast.data.store.shards import ShardWriter
from cgfast.data.store.spool import Spool
from cgfast.errors import CgfastError, check_choice, check_range
from cgfast.files import write_text
from cgfast.seeds import Stream
from cgfast.terminal import note
from cgfast.text import csv_text, some

SKIPPED_FILES, SKIPPED_SHARE = 5, 0.1  # more than the two together is a fault of the source, not of some images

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
    source, processing = gather(paths, options.source, options.processing, options.only)
    names = _splits_to_write(source, options)
    destination = Destination(out, names, options.format == "dali", options.overwrite)
    for message in source.notes:
        note(message)
    if source.losses and not options.allow_skipped:
        raise _incomplete(some(source.losses, 3))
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
            write_text(each.skipped_list, csv_text([("path", "reason"), *each.skipped]))
        else:
            each.skipped_list.unlink(missing_ok=True)
    return written


def _check_name(out: Path) -> None:
    if out.name in ("", ".."):
        raise CgfastError(f"OUT must name the dataset to write, not {out}")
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
        if options.fraction < 1:
            if name in ("", "train") or (len(own_splits) == 1 and not options.only):
                entries = [entries[row] for row in _fraction_of(entries, options).tolist()]
            elif "train" not in names:
                note(f"--fraction thins only a training split, so {name} is whole")
        entries = entries + (source.skipped if not parts else [])
        writer = open_writer(name, len(entries))
        parts[name] = ingester.run(entries, f"convert {name}".strip(), writer.add, source.in_order)
        _check_complete(parts[name], name, options)
    if len(parts) > 1:
        _note_shared_copies(parts, options)
    return parts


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
    _check_complete(whole, "", options)
    assert whole.records is not None
    copies = _copies(whole.records, options)
    groups = group_numbers(len(whole.entries), [entry.group for entry in whole.entries], copies)
    digests = whole.records["source_digest"].tolist()
    keys = [_key(entry.group) if entry.group else digest for entry, digest in zip(whole.entries, digests, strict=True)]
    labels = np.array([entry.label for entry in whole.entries])
    homes = stable_partition(labels, groups, np.array(keys, np.uint64), options.split, options.seed)
    if len(np.unique(homes)) < len(options.split):
        raise CgfastError(
            f"the source has too few groups of images for {len(options.split)} splits; copies of a picture are one "
            "group, and with --exact-copies only those with the same pixels are"
        )
    if joined := len(copies) - len(np.unique(copies)):
        note(f"{joined:,} images are copies of others, and stay on their side")

    parts = {}
    places: dict[int, tuple[Writer, np.ndarray, int]] = {}
    for name in names:
        rows = np.flatnonzero(homes == options.split_names.index(name))
        if name == "train" and options.fraction < 1:
            rows = rows[_fraction_of([whole.entries[row] for row in rows.tolist()], options)]
        parts[name], writer = whole.take(rows), open_writer(name, len(rows))
        places |= {row: (writer, parts[name].samples, place) for place, row in enumerate(rows.tolist())}
    for row, data in enumerate(spool.drain()):
        if row in places:
            writer, samples, place = places[row]
            writer.add(samples[place], data)
    parts[names[0]].skipped = whole.skipped
    return parts


def _key(name: str) -> int:
    return checksum(name.encode(errors="surrogatepass"))


def _copies(records: np.ndarray, options: Options) -> np.ndarray:
    return copy_numbers(records["digest"], None if options.exact_copies else records["appearance"])


def _fraction_of(entries: Sequence[Entry], options: Options) -> np.ndarray:
    """The positions to keep, chosen by name so that the other images need not be read."""
    groups = ["" if options.ignore_groups else entry.group for entry in entries]
    keys = np.array([_key(group or entry.path) for group, entry in zip(groups, entries, strict=True)], np.uint64)
    labels, shares = np.array([entry.label for entry in entries]), (options.fraction, 1 - options.fraction)
    homes = stable_partition(labels, group_numbers(len(entries), groups), keys, shares, options.seed, Stream.FRACTION)
    return np.flatnonzero(homes == 0)


def _note_shared_copies(parts: dict[str, Ingested], options: Options) -> None:
    records = [part.records for part in parts.values() if part.records is not None]
    copies = np.split(_copies(np.concatenate(records), options), np.cumsum([len(each) for each in records])[:-1])
    numbers = dict(zip(parts, copies, strict=True))
    names = list(parts)
    for position, name in enumerate(names):
        for earlier in names[:position]:
            if len(rows := np.flatnonzero(np.isin(numbers[name], numbers[earlier]))):
                twin = parts[earlier].entries[int((numbers[earlier] == numbers[name][rows[0]]).argmax())]
                note(
                    f"the source's own splits leak: {len(rows):,} images of {name} are copies or near copies of images "
                    f"of {earlier}, such as {parts[name].entries[rows[0]].path} of {twin.path}; "
                    "cgfast inspect lists them"
                )


def _incomplete(why: str) -> CgfastError:
    return CgfastError(f"{why}, so nothing was written. Mend the source, or add --allow-skipped to do without")


def _check_complete(part: Ingested, split: str, options: Options) -> None:
    if options.allow_skipped:
        return
    labels = {entry.label for entry in part.entries}
    for entry, reason in part.skipped:
        if entry.label and entry.label not in labels:
            where = f" in {split}" if split else ""
            raise _incomplete(f"no image of the class {entry.label}{where} can be read ({entry.path}: {reason})")
    stems = {entry.path.rpartition(".")[0] for entry in part.entries} if part.skipped else set()
    lost = [
        (entry, reason)
        for entry, reason in part.skipped
        # A camera's raw file beside its JPEG is no loss.
        if entry.kind is Kind.IMAGE or (has_image_name(entry.path) and entry.path.rpartition(".")[0] not in stems)
    ]
    total = len(part.entries) + len(lost)
    if len(lost) > min(SKIPPED_FILES + SKIPPED_SHARE * total, max(SKIPPED_FILES, total / 2)):
        raise _incomplete(f"{len(lost):,} of {total:,} images cannot be read ({lost[0][0].path}: {lost[0][1]})")


def _classes_left(source: Source, parts: dict[str, Ingested]) -> list[str]:
    """All the source's classes, so that every split numbers them alike, but for those with only unreadable images."""
    kept = {entry.label for part in parts.values() for entry in part.entries}
    lost = {entry.label for part in parts.values() for entry, _ in part.skipped} - kept
    return [name for name in source.classes if name not in lost]
