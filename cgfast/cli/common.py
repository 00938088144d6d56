"""What the commands share."""

import argparse
import json
from collections.abc import Callable
from typing import Any, NoReturn

from cgfast.text import printable

Args = argparse.Namespace
Commands = Any  # what add_subparsers returns has no public type


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def command(commands: Commands, name: str, run: Callable[[Args], int | None]) -> argparse.ArgumentParser:
    """A command whose help is its function's docstring."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def switch(parser: Any, flag: str, text: str) -> None:
    parser.add_argument(flag, action="store_true", help=text)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
