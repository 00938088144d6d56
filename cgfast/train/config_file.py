"""Reading settings back from a run's config.json, or from a file of the same form."""

from pathlib import Path
from typing import Any

from cgfast.runs.stored import read_object, typed

_ALWAYS_IN_VERSION_1 = {"method": "manipulations", "task": "paper", "sync_bn": False, "block_shuffle": False}


def read_config(path: Path) -> dict[str, Any]:
    """The keywords that the user gave. What planning filled in is left for it to work out again."""
    values = {key.replace("-", "_"): value for key, value in read_object(path).items()}
    resolved = typed(values.pop("resolved", {}), dict[str, Any], path)
    filled = typed(resolved.get("filled", {}), dict[str, Any], path)
    if values.pop("version") == 1:
        filled |= _ALWAYS_IN_VERSION_1
    return {key: value for key, value in values.items() if value is not None and value != filled.get(key)}
