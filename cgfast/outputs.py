"""The names of what cgfast writes, so that every command knows it when it is given in the wrong place."""

import re
from pathlib import Path

from cgfast.errors import CgfastError

CATALOG, MODEL = "catalog.cgfast", "model.safetensors"
SHARD_NAME = re.compile(r"shard-\d{5}\.(tar|idx)")
CURVES, FIGURES, HEATMAP_SUFFIX = "curves.png", "figures.png", ".heatmap.png"


def is_converted(path: Path) -> bool:
    return (path.suffix == ".beton" and path.is_file()) or (path / CATALOG).is_file()


def is_run(path: Path) -> bool:
    return any((path / name).is_file() for name in (MODEL, "seen.npz", "checkpoint.pt"))


def is_chart(path: Path) -> bool:
    """A run's own picture, which must not pass for data when the run lies among the user's images."""
    return path.name in (CURVES, FIGURES) and is_run(path.parent)


def check_not_misplaced(path: Path, wanted: str) -> None:
    """Call it once `path` has turned out not to be what is `wanted`."""
    if found := "a converted dataset" if is_converted(path) else "a run" if is_run(path) else None:
        raise CgfastError(f"{path} is {found}, where {wanted} should be; are the arguments swapped?")
