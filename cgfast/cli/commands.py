"""The table of commands. Each is a dataclass whose fields are its arguments, and whose `run` calls and prints."""

import io
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from functools import cache
from pkgutil import resolve_name
from typing import Any, Protocol

import tyro

from cgfast.keywords import keyword_types
from cgfast.text import printable

COMMANDS: dict[str, str] = {
    "convert": "cgfast.cli.data:Convert",
    "inspect": "cgfast.cli.data:Inspect",
    "preview": "cgfast.cli.tools:Preview",
    "demo": "cgfast.cli.tools:Demo",
    "bench": "cgfast.cli.tools:Bench",
}
DESCRIPTION = "Train detectors that tell computer graphics from photographs, fast."

_STYLE = tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone
_KEYWORD = re.compile(r'`(\w+)(?:="?([^`"]*)"?)?`')


class Command(Protocol):
    def run(self) -> int | None:
        """Returns the exit code, unless that is 0."""


def parse(words: Sequence[str]) -> Command:
    """Exits after --help, or with tyro's account of a mistake."""
    options: dict[str, Any] = {"config": _STYLE}
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            if words and words[0] in COMMANDS:
                return tyro.cli(resolve_name(COMMANDS[words[0]]), prog=f"cgfast {words[0]}", args=words[1:], **options)
            everything = {name: resolve_name(place) for name, place in COMMANDS.items()}
            return tyro.extras.subcommand_cli_from_dict(
                everything, prog="cgfast", description=DESCRIPTION, args=words, **options
            )
    finally:
        sys.stderr.writelines(f"{printable(line)}\n" for line in complaint.getvalue().split("\n") if line)


@cache
def _arguments() -> set[str]:
    return {name for place in COMMANDS.values() for name in keyword_types(resolve_name(place))} | {"overwrite"}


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
