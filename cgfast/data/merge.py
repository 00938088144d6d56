"""One source from all that `convert` was given: folders, archives, manifests and datasets."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from cgfast.data.dataset import Dataset
from cgfast.data.opening import open_converted
from cgfast.data.processing import Processing
from cgfast.data.sources.entries import ARCHIVE_NAME, Entry
from cgfast.data.sources.find import check_source, find_images
from cgfast.data.sources.from_tree import apply_layout
from cgfast.data.sources.manifest import pick_listed
from cgfast.data.sources.names import class_in, one_spelling
from cgfast.data.sources.source import Source, SourceOptions
from cgfast.errors import CgfastError
from cgfast.text import some


def gather(
    paths: Sequence[Path], options: SourceOptions, processing: Processing, only: str | None
) -> tuple[Source, Processing]:
    """The images, and the processing that they must end with. Sources with no splits join the split `only`."""
    real = [path.resolve() for path in paths]
    if twice := [path for path, own in zip(paths, real, strict=True) if real.count(own) > 1]:
        raise CgfastError(f"{twice[0]} is given twice")
    opened = [open_converted(path) for path in paths]
    datasets = [data for data in opened if data is not None]
    if len(paths) == 1 and not datasets:
        return find_images(paths[0], options), processing

    # A layout or a label column is meant for the new images, if there are any.
    for_new = replace(options, lists=())
    for_stored = for_new if len(datasets) == len(paths) else SourceOptions(unlabelled=options.unlabelled)
    parts = [
        find_images(path, for_new) if data is None else _from_dataset(data, for_stored)
        for path, data in zip(paths, opened, strict=True)
    ]
    if not options.unlabelled and len(parts) > 1:
        _align_classes(paths, parts, lists_give_labels=any(label for label, _ in options.lists))
    _align_splits(paths, parts, only)
    _separate_paths(paths, parts)
    source = Source(
        [entry for part in parts for entry in part.entries],
        any(part.in_order for part in parts),
        [message for part in parts for message in part.notes],
        [entry for part in parts for entry in part.skipped],
        [loss for part in parts for loss in part.losses],
        datasets[0].classes if datasets else [],
    )
    if options.lists:
        source.entries, _ = pick_listed(source.entries, options)
        source.skipped, source.losses = [], []
    check_source(" + ".join(map(str, paths)), source)
    return source, _common_processing(datasets, processing)


def _from_dataset(data: Dataset, options: SourceOptions) -> Source:
    columns = dict(data.catalog.columns)
    labels = [data.classes[label] for label in data.labels.tolist()] if data.classes else [""] * len(data)
    if options.label_column:
        if options.label_column.lower() not in columns:
            raise CgfastError(f"{data.name} has no column {options.label_column!r}; it has {some(columns) or 'none'}")
        labels = columns[options.label_column.lower()]
    _ = data.records  # those of a file that FFCV wrote are made now, and not by every thread at once
    entries = [
        Entry(path, (data, index), size_bytes, "" if options.unlabelled else labels[index])
        for index, (path, size_bytes) in enumerate(zip(data.paths, data.samples["size"].tolist(), strict=True))
    ]
    for entry, values in zip(entries, zip(*columns.values(), strict=True), strict=False):
        entry.columns = dict(zip(columns, values, strict=True))
    if options.layout:
        apply_layout(entries, options)
    return Source(entries)


def _own_name(path: Path) -> str:
    return ARCHIVE_NAME.sub("", path.resolve().name).removesuffix(".beton")


def _align_classes(paths: Sequence[Path], parts: Sequence[Source], lists_give_labels: bool) -> None:
    """A flat folder is of the class that it is named for, as in `convert old.beton photo OUT` or `real fake OUT`."""
    flat = {_own_name(path): path for path, part in zip(paths, parts, strict=True) if not part.classes}
    spellings = one_spelling([*(part.classes for part in parts), *([name] for name in flat)])
    known = {spellings[name] for part in parts for name in part.classes}
    meanings = {name: class_in(name) for name in flat}
    if known or len({meaning.side for meaning in meanings.values() if meaning}) > 1:
        for path, part in zip(paths, parts, strict=True):
            name = _own_name(path)
            if part.classes:
                continue
            if spellings[name] in known or (not known and meanings[name]):
                part.notes.append(f"took {path} to be of the class {spellings[name]}")
                for entry in part.entries:
                    entry.label = name
            elif not lists_give_labels:
                raise CgfastError(
                    f"{path} has no labels, and other sources have; put its images in class folders, "
                    "or convert with --unlabelled"
                )
    for part in parts:
        for entry in part.entries:
            entry.label = spellings.get(entry.label, entry.label)


def _align_splits(paths: Sequence[Path], parts: Sequence[Source], only: str | None) -> None:
    splits = [set(part.splits()) for part in parts]
    named = set().union(*splits) - {""}
    if not named:
        return
    for path, part, own in zip(paths, parts, splits, strict=True):
        if own == {""}:
            if not only and named != {"train"}:
                raise CgfastError(
                    f"{path} has no splits, and other sources have; say which it joins, as in --only train"
                )
            for entry in part.entries:
                entry.split = only or "train"


def _separate_paths(paths: Sequence[Path], parts: Sequence[Source]) -> None:
    """A path that an earlier source has too gets its own source's name in front."""
    taken: set[str] = set()
    for path, part in zip(paths, parts, strict=True):
        own = {entry.path for entry in part.entries}
        for entry in part.entries:
            if entry.path in taken:
                while entry.path in taken or entry.path in own:
                    entry.path = f"{_own_name(path)}/{entry.path}"
        taken.update(entry.path for entry in part.entries)


def _common_processing(datasets: Sequence[Dataset], asked: Processing) -> Processing:
    """New images get what the datasets have had, or a detector could tell the two apart by that alone."""
    steps = []
    for position, given in enumerate(astuple(asked)):
        had = {astuple(data.catalog.processing)[position] for data in datasets}
        steps.append(given or (had.pop() if len(had) == 1 else None))
    processing = Processing(*steps)
    for data in datasets:
        done = data.catalog.processing
        is_reachable = done.short_side == processing.short_side or not done
        if not is_reachable or done.jpeg_quality not in (None, processing.jpeg_quality):
            raise CgfastError(
                f"{data.name} was converted with {done}, which cannot be undone or done again; give just those "
                "options for all the sources, or convert it again from its images"
            )
    return processing
