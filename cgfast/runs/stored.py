"""The version of the formats of runs, baselines and studies, and reading their JSON."""

import json
from pathlib import Path
from typing import Any

import msgspec

from cgfast.errors import CgfastError
from cgfast.files import write_json

VERSION = 2
MAX_JSON_BYTES = 2**28


class DamagedError(CgfastError):
    """A file that cgfast stored is not as it was written."""

    def __init__(self, name: object, reason: object = None) -> None:
        # With one argument it is the message itself, as when it is unpickled on another rank.
        super().__init__(name if reason is None else f"{name} is damaged ({str(reason).replace('`', '')})")


def check_version(found: object, name: object) -> int:
    if type(found) is not int or found < 1:
        raise DamagedError(name, f"its format version is {found!r:.40}, which is no whole number")
    if found > VERSION:
        raise CgfastError(f"{name} has format version {found} and this cgfast reads up to {VERSION}; upgrade cgfast")
    return found


def typed[T](values: object, kind: type[T], name: object) -> T:
    try:
        return msgspec.convert(values, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise DamagedError(name, error) from error


def parse_object(text: str | bytes, name: object) -> dict[str, Any]:
    """Python's own parser, as msgspec's refuses the escapes of file names that are not UTF-8."""
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamagedError(name, f"not valid JSON: {error}") from error
    return typed(values, dict[str, Any], name)


def read_object(path: Path) -> dict[str, Any]:
    """With its "version", which is 1 where the file gives none."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise DamagedError(path, f"larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
    values = parse_object(path.read_bytes(), path)
    return values | {"version": check_version(values.get("version", 1), path)}


def write_object(path: Path, values: dict[str, Any]) -> None:
    write_json(path, {"version": VERSION} | values)
