"""cgfast convert and cgfast inspect."""

from pathlib import Path
from typing import Any

from cgfast.cli.common import Args, Commands, command, print_json, switch
from cgfast.terminal import note, show, table
from cgfast.text import some


def shares(text: str) -> list[float]:
    return [float(part) for part in text.replace(":", ",").replace("/", ",").split(",")]


def name_list(text: str) -> tuple[str, Path]:
    label, _, path = text.partition("=")
    return ("", Path(text)) if not path or Path(text).exists() else (label, Path(path))


def register(commands: Commands) -> None:
    parser = command(commands, "convert", convert)
    add = parser.add_argument
    add("source", metavar="SRC", type=Path, help="a folder, a CSV manifest, a .txt list, or a tar or zip archive")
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
    switch(parser, "--unlabelled", "ignore class folders and labels")
    add("--seed", type=int, default=0, help="for --fraction, --split and the order of shards")
    add("--workers", metavar="N", type=int, help="threads; default: one a core, and one more")
    switch(parser, "--strict", "fail on an unreadable file instead of skipping it")
    switch(parser, "--overwrite", "replace OUT")

    parser = command(commands, "inspect", inspect)
    parser.add_argument("data", metavar="DATA", type=Path, nargs="+", help="with several, what they share is shown too")
    switch(parser, "--verify", "check every byte against its checksum")
    switch(parser, "--json", "print one JSON object; further datasets are in its list `others`")


def convert(args: Args) -> None:
    """Store images, pixel for pixel, in a form that loads fast."""
    from cgfast.data import convert as conversion
    from cgfast.data.processing import Processing

    same = (
        "format",
        "store",
        "fraction",
        "split",
        "only",
        "unlabelled",
        "ignore_groups",
        "seed",
        "strict",
        "overwrite",
    )
    options = conversion.Options(
        processing=Processing(args.short_side, args.jpeg_quality),
        tiles=not args.no_tiles,
        lists=args.list,
        workers=args.workers,
        **{name: getattr(args, name) for name in same},
    )
    for written in conversion.convert(args.source, args.out, options):
        classes = f"{len(written.classes):,} classes ({some(written.classes)})" if written.classes else "unlabelled"
        show(f"{written.path}: {written.images:,} images, {classes}")
        if written.skipped:
            note(f"skipped {len(written.skipped):,} files; {written.skipped_list} has the reasons")


def inspect(args: Args) -> None:
    """Show what a dataset holds, its duplicates, and whether file metadata gives its classes away."""
    from cgfast.data import audit
    from cgfast.data.opening import open_splits
    from cgfast.data.sources.entries import SPLITS

    datasets = [data for path in args.data for data in open_splits(path, SPLITS).values()]
    summaries = []
    for data in datasets:
        verified = audit.verify(data) if args.verify else None
        shared = [audit.overlap(data, other) for other in datasets if other is not data]
        summaries.append(audit.summarize(data) | {"shared": shared, "verified": verified})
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
    copies = summary["duplicates"]
    show(
        f"Exact duplicates: {len(copies):,} sets ({some(map(' = '.join, copies), 3)})"
        if copies
        else "No exact duplicates."
    )
    for shared in summary["shared"]:
        examples = some(shared["images"] or shared["groups"], 3)
        counts = f"{len(shared['images']):,} images and {len(shared['groups']):,} groups"
        show(f"Also in {shared['with']}: {counts}" + (f" ({examples})" if examples else ""))
    if score := summary["metadata_only"]:
        plain = "Metadata alone scores {balanced_accuracy:.2f} balanced accuracy (chance is {chance:.2f})."
        show(summary["warning"] or plain.format(**score))
    if summary["verified"]:
        show(f"Verified: {summary['verified']}.")
