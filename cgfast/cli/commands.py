"""The table of commands. Each is a dataclass whose fields are its arguments, and whose `run` calls and prints."""

import argparse
import io
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import make_dataclass
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any, Protocol

import tyro

from cgfast.keywords import keyword_types
from cgfast.text import printable

COMMANDS: dict[str, str] = {
    "convert": "cgfast.cli.data:Convert",
    "inspect": "cgfast.cli.data:Inspect",
    "train": "cgfast.cli.train:Train",
    "evaluate": "cgfast.cli.detect:Evaluate",
    "predict": "cgfast.cli.detect:Predict",
    "export": "cgfast.cli.detect:Export",
    "features": "cgfast.cli.compare:Features",
    "baseline": "cgfast.cli.compare:Baseline",
    "study": "cgfast.cli.compare:RunStudy",
    "preview": "cgfast.cli.tools:Preview",
    "demo": "cgfast.cli.tools:Demo",
    "bench": "cgfast.cli.tools:Bench",
}
DESCRIPTION = "Train detectors that tell computer graphics from photographs, fast."

_STYLE = tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone
_LISTS = "data", "val_data"
_KEYWORD = re.compile(r'`(\w+)(?:="?([^`"]*)"?)?`')


class Command(Protocol):
    def run(self) -> int | None:
        """Returns the exit code, unless that is 0."""


def parse(words: Sequence[str]) -> Command:
    """Exits after --help, or with tyro's account of a mistake."""
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            if words and words[0] in COMMANDS:
                return _parse_command(words[0], words[1:])
            # Only the list of commands is wanted here, so their arguments are not read.
            everything: dict[str, Any] = {
                name: make_dataclass(name, [], namespace={"__doc__": resolve_name(place).__doc__})
                for name, place in COMMANDS.items()
            }
            return tyro.extras.subcommand_cli_from_dict(
                everything, prog="cgfast", description=DESCRIPTION, args=words, config=_STYLE
            )
    finally:
        sys.stderr.writelines(f"{printable(line)}\n" for line in complaint.getvalue().split("\n") if line)


def _with_lists_joined(words: Sequence[str]) -> list[str]:
    """`--data a --data b` as `--data a b`. tyro can append, but only by importing typeguard, which slows --help."""
    parser = argparse.ArgumentParser(prog="cgfast", add_help=False, allow_abbrev=False)
    for name in _LISTS:
        parser.add_argument(flag(name), action="extend", nargs="*")
    lists, rest = parser.parse_known_args(words)
    joined = [word for name, values in vars(lists).items() if values is not None for word in (flag(name), *values)]
    end_of_flags = rest.index("--") if "--" in rest else len(rest)
    return [*rest[:end_of_flags], *joined, *rest[end_of_flags:]]


def _parse_command(name: str, words: Sequence[str]) -> Command:
    """A command that can read settings from a file is parsed again, with those as the defaults of its flags."""
    if name in ("train", "evaluate"):
        words = _with_lists_joined(words)
    read: Any = partial(tyro.cli, resolve_name(COMMANDS[name]), prog=f"cgfast {name}", args=words, config=_STYLE)
    command = read()
    defaults = command.saved_defaults() if hasattr(command, "saved_defaults") else None
    return read(default=defaults) if defaults else command


@cache
def _arguments() -> set[str]:
    return {name for place in COMMANDS.values() for name in keyword_types(resolve_name(place))}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(message: str) -> str:
    """The library names a setting as a keyword in backticks."""

    def spell(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in _arguments():
            return found[0]
        if value in (None, "True"):
            return flag(name)
        return flag(f"no_{name}") if value == "False" else f"{flag(name)} {value}"

    return _KEYWORD.sub(spell, message)
