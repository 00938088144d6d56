"""Reading backbones that other tools saved: torchvision, DDP, torch.compile, VISSL and timm."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from cgfast.errors import CgfastError
from cgfast.models.network import RESNETS, TIMM, Weights, timm_model
from cgfast.normalization import MEAN, STD

_WRAPPERS = ("classy_state_dict", "base_model", "model_state_dict", "state_dict", "model", "trunk")
_PREFIX = re.compile(r"^((module|_orig_mod|model|backbone|encoder_q|trunk|base_model|_feature_blocks)\.)+")
_NOT_BACKBONE = re.compile(r"(fc|heads|encoder_k)\.|queue(_ptr)?$")


def load_safely(path: Path) -> Any:
    """Read a safetensors or torch file without running any code from it."""
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise CgfastError(
            f"{path} is not a file of plain weights, and loading anything else could run code; "
            "save only the state_dict, or use safetensors"
        ) from error
    except Exception as error:  # both readers raise many types for damaged files
        raise CgfastError(f"{path} is damaged or is not a weights file ({str(error)[:200]})") from error


def backbone_weights(saved: Any, source: object) -> dict[str, torch.Tensor]:
    """The backbone's tensors under their bare names."""
    while isinstance(saved, Mapping) and (key := next((key for key in _WRAPPERS if key in saved), None)):
        saved = saved[key]
    if not isinstance(saved, Mapping) or not saved or not all(map(torch.is_tensor, saved.values())):
        raise CgfastError(f"{source} holds no state_dict of tensors")
    bare = {_PREFIX.sub("", str(key)): value for key, value in saved.items()}
    return {key: value for key, value in bare.items() if not _NOT_BACKBONE.match(key)}


def recognise_resnet(weights: Weights, source: object) -> str:
    blocks = len({key.split(".")[1] for key in weights if key.startswith("layer3.")})
    shape = tuple(weights["layer1.0.conv2.weight"].shape[:2]) if "layer1.0.conv2.weight" in weights else ()
    known = {
        (2, False, (64, 64)): "resnet18",
        (6, False, (64, 64)): "resnet34",
        (6, True, (64, 64)): "resnet50",
        (23, True, (64, 64)): "resnet101",
        (36, True, (64, 64)): "resnet152",
        (6, True, (128, 4)): "resnext50_32x4d",
        (23, True, (256, 8)): "resnext101_32x8d",
        (6, True, (128, 128)): "wide_resnet50_2",
        (23, True, (128, 128)): "wide_resnet101_2",
    }
    for signature, name in known.items():
        if signature == (blocks, "layer1.0.conv3.weight" in weights, shape):
            return name
    raise CgfastError(
        f"{source} is not one of torchvision's ResNets (it starts with {next(iter(weights))}); give --model"
    )


def from_timm(name: str) -> tuple[str, Weights]:
    """The architecture and the published weights. timm's plain ResNets are torchvision's, key for key."""
    model = timm_model(name, pretrained=True)
    config = model.pretrained_cfg
    plain = config["architecture"] in RESNETS and (tuple(config["mean"]), tuple(config["std"])) == (MEAN, STD)
    return config["architecture"] if plain else f"{TIMM}{config['architecture']}.{config['tag']}", model.state_dict()
