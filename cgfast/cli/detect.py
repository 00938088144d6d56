"""cgfast evaluate, cgfast predict and cgfast export."""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgfast.cli.common import Args, Commands, command, figure, print_json, switch
from cgfast.terminal import note, show, table
from cgfast.text import csv_text, printable

if TYPE_CHECKING:
    from cgfast.evaluation.detector import Detector


def _detector_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", type=Path, help="a run's folder")
    add("--scoring", choices=("center", "ten", "tiled"), help="the crops to pool; default: the recipe's")
    add("--false-alarm", metavar="RATE", type=float, help="flag this share of photos at most; needs --val-data")
    add("--photo-class", metavar="NAME", help="the class of photographs, if its name is not a usual one")
    add("--device", default="auto", help="cpu, cuda or cuda:N")
    add("--precision", choices=("fp32", "bf16", "fp16", "auto"), default="fp32", help="half is faster, to 2 digits")


def register(commands: Commands) -> None:
    parser = command(commands, "evaluate", evaluate)
    _detector_options(parser)
    parser.add_argument("--data", nargs="+", required=True, help="labelled test images")
    switch(parser, "--robustness", "also score after recompression, rescaling and noise")
    switch(parser, "--allow-seen", "accept test images, or groups, that were trained on")
    parser.add_argument("--report", metavar="FILE.html", type=Path, help="write a self-contained report")
    switch(parser, "--overwrite", "replace the report")
    switch(parser, "--json", "print one JSON object")

    parser = command(commands, "predict", predict)
    _detector_options(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="images, folders, manifests or datasets")
    parser.add_argument("--heatmap", metavar="FOLDER", type=Path, help="draw there which regions look rendered")
    switch(parser, "--overwrite", "replace heat maps")
    formats = parser.add_mutually_exclusive_group()
    switch(formats, "--json", "print one JSON object a line")
    switch(formats, "--csv", "print CSV")

    parser = command(commands, "export", export)
    parser.add_argument("folder", metavar="RUN", type=Path, help="a run's folder")
    parser.add_argument(
        "out", metavar="OUT", type=Path, help=".onnx for the detector; .safetensors or .pth for its backbone"
    )
    switch(parser, "--overwrite", "replace OUT")


def _load(args: Args) -> "Detector":
    from cgfast.evaluation.detector import Detector

    detector = Detector.load(args.folder, args.device, args.scoring, args.precision)
    if detector.card.step < detector.card.steps:
        note(f"{args.folder} is paused at step {detector.card.step:,} of {detector.card.steps:,}")
    return detector


def evaluate(args: Args) -> None:
    """Score a run on labelled images that it has not seen."""
    from cgfast.data.opening import open_dataset
    from cgfast.evaluation import evaluate as evaluation
    from cgfast.files import check_new

    if args.report:
        check_new(args.report, args.overwrite)
    detector = _load(args)
    outcome = evaluation.evaluate(
        detector,
        open_dataset(args.data, "test"),
        allow_seen=args.allow_seen,
        robustness=args.robustness,
        false_alarm=args.false_alarm,
        photo=args.photo_class,
    )
    (print_json if args.json else print_results)(outcome.results)
    if args.report:
        from cgfast.evaluation.report import write_report

        write_report(outcome, args.report)
        note(f"wrote {args.report}")


def print_results(results: dict[str, Any]) -> None:
    from cgfast.evaluation import summary

    for name, value in summary.headline(results):
        show(f"{name + ':':22}{value}")
    for header, *rows in (summary.class_table(results), summary.robustness_table(results)):
        if rows:
            print("\n" + table(header, rows))
    for caution in summary.cautions(results):
        print("\n" + printable(caution))


def predict(args: Args) -> int:
    """Judge images. A file that cannot be read is reported, the rest go on, and the exit code is 1."""
    detector = _load(args)
    if args.heatmap:
        from cgfast.evaluation.heatmap import write_heatmaps

        write_heatmaps(detector, args.paths, args.heatmap, args.photo_class, args.overwrite)
    failures, widths = 0, [max(5, *map(len, detector.classes)), *(max(5, len(name)) for name in detector.classes)]

    def line(cells: list[str], last: str) -> None:
        show("  ".join([*(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), last]))

    for number, each in enumerate(detector.stream(args.paths, args.false_alarm, args.photo_class)):
        if not number and args.csv:
            sys.stdout.write(csv_text([("path", "label", *detector.classes, "warning")]))
        elif not number and not args.json:
            line(["label", *detector.classes], "path")
        if each.error:
            failures += 1
            note(f"cgfast: {each.path}: {each.error}")
        elif args.json:
            print_json({key: value for key, value in asdict(each).items() if value is not None})
        elif args.csv:
            sys.stdout.write(csv_text([(each.path, each.label, *each.probabilities.values(), each.warning or "")]))
        else:
            line(
                [str(each.label), *map(figure, each.probabilities.values())],
                f"{each.path}" + f"  ({each.warning})" * bool(each.warning),
            )
    return 1 if failures else 0


def export(args: Args) -> None:
    """Write a run's backbone for torchvision or timm, or its whole detector as ONNX."""
    from cgfast.evaluation.export import export_run

    show(export_run(args.folder, args.out, args.overwrite))
