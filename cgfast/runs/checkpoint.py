"""checkpoint.pt: all that an unfinished run needs in order to carry on."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.serialization import config as serialization

from cgfast.files import atomic
from cgfast.runs.record import Identity
from cgfast.runs.stored import VERSION, DamagedError, check_version, typed


@dataclass(frozen=True)
class Checkpoint:
    step: int
    seconds: float
    objective: dict[str, Any]
    """This and the next two are torch's state dicts."""
    optimizers: list[Any]
    scaler: dict[str, Any]
    identity: Identity | None = None
    """Format 1 has none."""


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with_checksums = serialization.patch({"save.compute_crc32": True})  # type: ignore[attr-defined]
    with atomic(path) as partial, partial.open("wb") as file, with_checksums:
        try:
            torch.save({"version": VERSION} | vars(checkpoint), file)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError("the disk may be full") from error


def load_checkpoint(path: Path) -> Checkpoint:
    """torch's files are zip archives with a checksum for each part, which torch itself does not check."""
    with path.open("rb") as file:
        try:
            wrong_part = zipfile.ZipFile(file).testzip()
            state = None if wrong_part else torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # both readers raise many types
            raise DamagedError(path, str(error).partition("\n")[0][:200]) from error
    if not isinstance(state, dict):
        raise DamagedError(path, "it does not match its checksums")
    check_version(state.get("version"), path)
    # Only checked: converting would drop the attribute in which a state dict keeps its modules' versions.
    return Checkpoint(**vars(typed(state, Checkpoint, path)) | {"objective": state["objective"]})
