"""cgfast train, whose flags are the fields of Config."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgfast.cli.common import Args, Commands, command, figure, switch
from cgfast.cli.detect import print_results
from cgfast.runs.config import Config, flag, read_settings, value_type
from cgfast.terminal import duration, show, table

if TYPE_CHECKING:
    from cgfast.train.dry_run import Outline


def register(commands: Commands) -> None:
    parser = command(commands, "train", train)
    for each in fields(Config):
        kind, choices = value_type(each.type), each.metadata["choices"] or None
        options: dict[str, Any] = {"help": each.metadata["help"], "default": None}
        if each.name == "stage":
            parser.add_argument("stage", nargs="?", choices=choices, **options)
        elif kind is bool:
            action = argparse.BooleanOptionalAction if each.default is None else "store_true"
            parser.add_argument(flag(each.name), action=action, **options)
        elif kind is list:
            parser.add_argument(flag(each.name), action="extend", nargs="+", metavar="DATA", **options)
        else:
            metavar = None if choices else {int: "N", float: "X"}.get(kind, "NAME")
            parser.add_argument(flag(each.name), type=kind, choices=choices, metavar=metavar, **options)
    parser.add_argument("--config", type=Path, metavar="FILE", help="a run's config.json; flags override it")
    switch(parser, "--dry-run", "show the settings, steps, GPU memory and hours, timing a few steps; write nothing")
    parser.set_defaults(complain=parser.error)


def train(args: Args) -> None:
    """Pretrain, fit a linear probe or fine-tune; `torchrun -m cgfast.train` does it in several processes."""
    settings = {each.name: value for each in fields(Config) if (value := getattr(args, each.name)) is not None}
    settings = read_settings(args.config, settings) if args.config else settings
    for name in ("stage", "data", "out"):
        if name not in settings:
            args.complain(f"{flag(name)} is required")
    config = Config(**settings)
    if args.dry_run:
        _dry_run(config)
        return

    from cgfast.train import launch

    results = launch.train(config) or {}
    if "folds" in results:
        keys = ("accuracy", "balanced_accuracy", "auc")
        rows = [(fold["held_out"], fold["samples"], *(figure(fold[key]) for key in keys)) for fold in results["folds"]]
        print(table(("held out", "images", "accuracy", "balanced", "AUC"), rows), end="\n\n")
        print_results(results)
    elif "val_accuracy" in results:
        show(f"Accuracy on held-out images: {figure(results['val_accuracy'])}")
        if by_class := results.get("val_accuracy_by_class"):
            print(table(("class", "accuracy"), [(name, figure(value)) for name, value in by_class.items()]))


def _dry_run(config: Config) -> None:
    from cgfast.train import launch

    with launch.dry_run(config) as (dry_run, ranks):
        outline = dry_run.outline()
        if ranks.leads:
            _print_outline(outline)  # before timing, which is what may run out of memory
        if not outline.steps_left:
            ranks.say(f"{config.out} has nothing left to train")
            return
        ranks.say("timing a few steps")
        pace = dry_run.pace()
    if ranks.leads:
        rates = [f"{outline.batch_size / step_s:,.1f}" for *_, step_s in pace.phases]
        if rates:
            show(f"Training speed: {', then '.join(rates)} images a second, measured here")
        without = "" if rates else ", without fitting the head"
        show(f"Time left: {duration(dry_run.seconds(pace))}, projected{without}")


def _print_outline(outline: "Outline") -> None:
    rows = [
        (flag(name), " ".join(value) if isinstance(value, list) else value)
        for name, value in outline.settings.items()
        if value is not None
    ]
    print(table(("setting", "value"), rows), end="\n\n")
    folds = f" in this fold, one of {outline.runs}" if outline.runs > 1 else ""
    show(f"Images: {outline.training_images:,} to train on and {outline.validation_images:,} to validate on{folds}")
    show(f"Steps: {outline.steps_left:,} to take, of {outline.steps:,} in all, on {outline.ranks} rank(s)")
    show(f"Samples: {outline.samples_left:,} in those steps")
    show(f"GPU memory: {outline.gpu_bytes / 1e9:,.2f} GB of tensors a rank, estimated")
    sys.stdout.flush()
