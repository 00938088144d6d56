"""config.json: a run's settings, and what they came to."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cgfast.runs.stored import VERSION, read_object, typed, write_object

Identity = dict[str, Any]
"""Everything that decides what a run learns, by name, as JSON values."""


@dataclass(frozen=True)
class Resolved:
    identity: Identity
    """In format 1, only the fingerprints of the data and the starting weights."""
    filled: dict[str, Any] = field(default_factory=dict)
    """The settings that the user left open, as they were filled in."""
    ranks: int = 1
    precision: str | None = None
    """What was computed in. Format 1 does not say."""
    batch_norm_batch: float | None = None
    torch: str = ""


@dataclass(frozen=True)
class Record:
    settings: dict[str, Any]
    resolved: Resolved
    version: int = VERSION


def write_record(path: Path, record: Record) -> None:
    write_object(path, record.settings | {"resolved": asdict(record.resolved)})


def read_record(path: Path) -> Record:
    settings = read_object(path)
    version, resolved = settings.pop("version"), settings.pop("resolved", None)
    if version == 1:
        resolved = typed(resolved, dict[str, Any], path)
        inputs = typed(resolved.get("inputs"), dict[str, str | None], path)
        resolved["identity"] = {flag.removeprefix("--").replace("-", "_"): value for flag, value in inputs.items()}
    return Record(settings, typed(resolved, Resolved, path), version)


def without_what_is_off(identity: Identity) -> Identity:
    """So that a setting which a later release adds, and which is off, changes no identity."""
    return {name: value for name, value in identity.items() if value is not None and value is not False}


def differences(before: Identity, now: Identity) -> list[str]:
    """The names under which two differ."""
    before, now = without_what_is_off(before), without_what_is_off(now)
    return [name for name in before | now if before.get(name) != now.get(name)]
