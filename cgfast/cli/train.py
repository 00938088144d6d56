"""cgfast train, whose flags are the fields of Config."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from cgfast.cli.common import Args, Commands, command, figure
from cgfast.cli.detect import print_results
from cgfast.runs.config import Config, flag, read_settings, value_type
from cgfast.terminal import show, table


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
    parser.set_defaults(complain=parser.error)


def train(args: Args) -> None:
    """Pretrain, fit a linear probe or fine-tune; `torchrun -m cgfast.train` does it in several processes."""
    settings = {each.name: value for each in fields(Config) if (value := getattr(args, each.name)) is not None}
    settings = read_settings(args.config, settings) if args.config else settings
    for name in ("stage", "data", "out"):
        if name not in settings:
            args.complain(f"{flag(name)} is required")
    config = Config(**settings)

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
