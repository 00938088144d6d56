"""Reading safetensors and torch files without running any code from them."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from cgfast.errors import CgfastError
from cgfast.models.importing.placeholders import placeholders_for
from cgfast.models.network import Weights
from cgfast.text import some


class _NotPlainWeightsError(CgfastError):
    pass


def load_safely(path: Path) -> Any:
    """Refuses a file that holds more than tensors, numbers, strings and plain containers."""
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise _NotPlainWeightsError(
            f"{path} is not a file of plain weights, and loading anything else could run code; "
            "save only the state_dict, or use safetensors"
        ) from error
    except Exception as error:  # both readers raise many types for damaged files
        raise CgfastError(f"{path} is damaged or is not a weights file ({str(error)[:200]})") from error


def check_finite(weights: Weights, path: Path) -> None:
    """A sum is finite only if all its terms are, and is several times quicker than a look at each."""
    if not_finite := [key for key, value in weights.items() if not value.sum(dtype=torch.float32).isfinite()]:
        raise CgfastError(
            f"{path} has weights that are not finite ({some(not_finite, 3)}): "
            "the file is damaged, or its training diverged; take an earlier checkpoint"
        )


def load_without_objects(path: Path) -> Any:
    """Like `load_safely`, but an object, such as a trainer's settings, comes back as a placeholder."""
    try:
        return load_safely(path)
    except _NotPlainWeightsError as refusal:
        try:
            placeholders = placeholders_for(path)
        except Exception:  # not a zip file, or a pickle that torch.save would not write
            raise refusal from None
    with torch.serialization.safe_globals(placeholders):
        return load_safely(path)
