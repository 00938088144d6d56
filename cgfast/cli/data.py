"""cgfast convert and cgfast inspect."""

import argparse
from pathlib import Path
from typing import Any

from cgfast.cli.common import Args, Commands, command, print_json, switch
from cgfast.errors import CgfastError
from cgfast.terminal import note, show, table
from cgfast.text import csv_text, some


def shares(text: str) -> list[float]:
    return [float(part) for part in text.replace(":", ",").replace("/", ",").split(",")]


def name_list(text: str) -> tuple[str, Path]:
    label, _, path = text.partition("=")
    return ("", Path(text)) if not path or Path(text).exists() else (label, Path(path))


def _source_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--layout", metavar="ROLES", help="what each level of folders is, as in source/split/label; also group, skip")
    add(
        "--label-column", metavar="NAME", help="the column or field that has the labels, if its name is not a usual one"
    )
    add("--encoding", metavar="NAME", help="of tables and names in archives that are not UTF-8, such as gbk")
    switch(parser, "--unlabelled", "ignore class folders and labels")


def register(commands: Commands) -> None:
    parser = command(commands, "convert", convert)
    add = parser.add_argument
    add("sources", metavar="SRC", type=Path, nargs="+", help="folders, manifests, lists, archives or datasets")
    add("out", metavar="OUT", type=Path, help="the dataset; with splits, OUT-train, OUT-val and OUT-test")
    add("--format", choices=("beton", "dali"), default="beton", help="one FFCV file (default), or a folder of shards")
    add("--store", choices=("original", "raw"), default="original", help="raw keeps JPEGs decoded: larger, faster")
    add("--short-side", metavar="N", type=int, help="resize every image (bicubic) to this short side")
    add("--jpeg-quality", metavar="Q", type=int, help="recompress every image at this quality")
    switch(parser, "--no-tiles", "skip the lossless rewrite that lets the loader decode only the crop")
    add("--fraction", metavar="F", type=float, default=1.0, help="keep this share of each class, in whole groups")
    switch(parser, "--ignore-groups", "sample --fraction by image")
    add("--split", metavar="80,10,10", type=shares, default=(), help="shares of train,val,test or of train,test")
    add("--only", choices=("train", "val", "test"), help="write just this split, to OUT itself")
    add(
        "--list",
        metavar="[LABEL=]FILE",
        type=name_list,
        action="append",
        default=[],
        help="take only the names in FILE",
    )
    _source_options(parser)
    switch(parser, "--exact-copies", "keep only images with the same pixels on one side of a split, not near copies")
    add("--seed", type=int, default=0, help="for --fraction, --split and the order of shards")
    add("--workers", metavar="N", type=int, help="threads; default: one a core, and one more")
    switch(parser, "--strict", "fail on an unreadable file instead of skipping it")
    switch(parser, "--allow-skipped", "go on though a class, a folder or a large share cannot be read")
    switch(parser, "--overwrite", "replace OUT, if cgfast wrote it")

    parser = command(commands, "inspect", inspect)
    parser.add_argument("data", metavar="DATA", type=Path, nargs="+", help="with several, what they share is shown too")
    _source_options(parser)
    parser.add_argument(
        "--list", metavar="FILE.csv", type=Path, help="write each sample's path, label, columns and size"
    )
    switch(parser, "--overwrite", "replace that list")
    switch(parser, "--verify", "check every byte against its checksum")
    switch(parser, "--json", "print one JSON object; further datasets are in its list `others`")


def convert(args: Args) -> None:
    """Store images, pixel for pixel, in a form that loads fast."""
    from cgfast.data import convert as conversion
    from cgfast.data.processing import Processing
    from cgfast.data.sources.source import SourceOptions

    options = conversion.Options(
        source=SourceOptions(args.layout, args.label_column, args.encoding, args.list, args.unlabelled),
        format=args.format,
        store=args.store,
        processing=Processing(args.short_side, args.jpeg_quality),
        tiles=not args.no_tiles,
        fraction=args.fraction,
        split=args.split,
        only=args.only,
        ignore_groups=args.ignore_groups,
        exact_copies=args.exact_copies,
        seed=args.seed,
        strict=args.strict,
        allow_skipped=args.allow_skipped,
        overwrite=args.overwrite,
        workers=args.workers,
    )
    for written in conversion.convert(args.sources, args.out, options):
        classes = f"{len(written.classes):,} classes ({some(written.classes)})" if written.classes else "unlabelled"
        show(f"{written.path}: {written.images:,} images, {classes}")
        if written.skipped:
            note(f"skipped {len(written.skipped):,} files; {written.skipped_list} has the reasons")


def inspect(args: Args) -> None:
    """Show what a dataset holds, its duplicates, and whether file metadata gives its classes away."""
    from cgfast.data import audit
    from cgfast.data.opening import open_splits
    from cgfast.data.sample_list import sample_rows
    from cgfast.data.sources.source import SourceOptions
    from cgfast.data.splits import SPLITS
    from cgfast.files import check_new, write_text

    if args.list:
        if args.list.suffix.lower() != ".csv" or args.list.resolve() in [path.resolve() for path in args.data]:
            raise CgfastError(f"--list writes a new .csv file, which {args.list} is not")
        check_new(args.list, args.overwrite)
    options = SourceOptions(args.layout, args.label_column, args.encoding, unlabelled=args.unlabelled)
    opened = [(path, open_splits(path, SPLITS, options=options)) for path in args.data]
    datasets = [data for _, splits in opened for data in splits.values()]
    summaries = []
    for data in datasets:
        verified = audit.verify(data) if args.verify else None
        shared = [audit.overlap(data, other) for other in datasets if other is not data]
        summaries.append(audit.summarize(data) | {"shared": shared, "verified": verified})
    if args.list:
        write_text(args.list, csv_text(sample_rows(dict(opened))))
        note(f"wrote {args.list}")
    if args.json:
        print_json(summaries[0] | {"others": summaries[1:]})
    else:
        for data, summary in zip(datasets, summaries, strict=True):
            _print_summary(summary, str(data.catalog.processing))


def _profile_row(name: str, profile: dict[str, Any]) -> list[str]:
    spreads = [profile[key] for key in ("width", "height", "jpeg_quality")]
    cells = ["{median} ({min}-{max})".format(**spread) if spread else "-" for spread in spreads]
    return [name, f"{profile['samples']:,}", *cells, ", ".join(f"{k} {n:,}" for k, n in profile["formats"].items())]


def _print_summary(summary: dict[str, Any], processing: str, most_classes: int = 30) -> None:
    classes = f"{len(summary['classes']):,} classes" if summary["classes"] else "unlabelled"
    groups = f", {summary['groups']:,} groups" if summary["groups"] else ""
    show(f"{summary['name']}: {summary['samples']:,} images, {classes}{groups}")
    rows = [*list(summary["by_class"].items())[:most_classes], ("(all)", summary)]
    print(
        table(("class", "images", "width", "height", "JPEG quality", "formats"), [_profile_row(*row) for row in rows])
    )
    show(f"Changes to pixels: {processing}. JPEGs with tiles: {summary['conversion'].get('tiled', 0):,}.")
    if summary["columns"]:
        show(f"Columns: {some(summary['columns'], 12)}.")
    for title, key, sign in (("Exact duplicates", "duplicates", " = "), ("Near copies", "near_copies", " ~ ")):
        examples = some((sign.join(paths[:3] + ["..."] * (len(paths) > 3)) for paths in summary[key]), 3)
        show(f"{title}: {len(summary[key]):,} sets ({examples})" if examples else f"No {title.lower()}.")
    for shared in summary["shared"]:
        images, near, groups = shared["images"], [" ~ ".join(pair) for pair in shared["near_copies"]], shared["groups"]
        counts = f"{len(images):,} images, {len(near):,} near copies and {len(groups):,} groups"
        examples = some(images or near or groups, 3)
        show(f"Also in {shared['with']}: {counts}" + (f" ({examples})" if examples else ""))
    if score := summary["metadata_only"]:
        plain = "Metadata alone scores {balanced_accuracy:.2f} balanced accuracy (chance is {chance:.2f})."
        show(summary["warning"] or plain.format(**score))
    if summary["verified"]:
        show(f"Verified: {summary['verified']}.")
