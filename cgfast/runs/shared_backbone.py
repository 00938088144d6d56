"""A frozen backbone that a model's file refers to and does not hold: one for all folds, or a published one."""

from pathlib import Path

import safetensors
import safetensors.torch
import torch
import xxhash

from cgfast.errors import CgfastError
from cgfast.files import atomic
from cgfast.models.importing import from_timm
from cgfast.models.network import Weights
from cgfast.runs.card import BackboneNote
from cgfast.runs.folder import RunFolder
from cgfast.runs.stored import DamagedError


def checksum_of(weights: Weights, preamble: bytes = b"") -> str:
    digest = xxhash.xxh3_64(preamble)
    for name, value in sorted(weights.items()):
        digest.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        digest.update(value.reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def share_between_folds(weights: Weights, fold: RunFolder) -> BackboneNote:
    """Saves it beside the fold, unless an earlier fold has."""
    note, path = BackboneNote("beside", checksum_of(weights)), _beside(fold)
    try:
        _read_beside(path, note)
    except CgfastError:
        with atomic(path) as partial:
            partial.write_bytes(safetensors.torch.save(dict(weights)))
    return note


def read_shared(note: BackboneNote, architecture: str, model: Path) -> Weights:
    if note.place == "beside":
        return _read_beside(_beside(RunFolder(model.parent)), note)
    _, weights = from_timm(architecture)
    if checksum_of(weights) != note.checksum:
        raise CgfastError(
            f"the weights of {architecture} are not those that this head was fitted to: the download is damaged, or "
            "they were published anew; delete them from the hub's cache, or upgrade cgfast"
        )
    return weights


def _beside(fold: RunFolder) -> Path:
    return RunFolder(fold.path.resolve().parent).backbone


def _read_beside(path: Path, note: BackboneNote) -> Weights:
    if not path.is_file():
        raise CgfastError(f"{path} is missing: the folds of a probe share it, so it must lie beside a fold's folder")
    try:
        weights = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise DamagedError(path, error) from error
    if checksum_of(weights) != note.checksum:
        raise DamagedError(f"{path} is damaged, or is not the backbone that this fold's head was fitted to")
    return weights
