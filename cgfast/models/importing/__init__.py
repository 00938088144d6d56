"""Backbones that other tools saved: torchvision, DDP, torch.compile, MoCo, VISSL, timm, Lightning and Lightly."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from cgfast.errors import CgfastError
from cgfast.models.importing.files import load_safely, load_without_objects
from cgfast.models.importing.names import find_backbone, name_sequential_resnets, state_dict_of
from cgfast.models.network import RESNETS, TIMM, Network, Weights, timm_model
from cgfast.normalization import MEAN, STD
from cgfast.text import some

__all__ = ["from_timm", "load_safely", "read_backbone", "recognise_resnet"]


def read_backbone(path: Path, architecture: str | None) -> tuple[str, Weights]:
    """The architecture, given or recognised, and finite tensors that fit it, under their bare names."""
    saved = load_without_objects(path)
    tensors = state_dict_of(saved, path)
    architecture = architecture or _stated_timm_model(saved)
    if architecture is None or architecture in RESNETS:
        tensors = name_sequential_resnets(tensors)
    if architecture is None:
        smallest = _outline("resnet18")  # every other ResNet has its names too
        architecture = recognise_resnet(find_backbone(tensors, smallest.backbone, path), path)
    network = _outline(architecture)
    weights = find_backbone(tensors, network.backbone, path)
    network.check_fits(weights, path)
    if not_finite := [key for key, value in weights.items() if not value.float().isfinite().all()]:
        raise CgfastError(
            f"{path} has weights that are not finite ({some(not_finite, 3)}): "
            "the file is damaged, or its training diverged; take an earlier checkpoint"
        )
    return architecture, weights


def from_timm(name: str) -> tuple[str, Weights]:
    """The architecture and the published weights."""
    model = timm_model(name, pretrained=True)
    config = model.pretrained_cfg
    if _is_torchvisions(config):
        return config["architecture"], model.state_dict()
    return f"{TIMM}{config['architecture']}.{config['tag']}", model.state_dict()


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
        f"{source} is not one of torchvision's ResNets (it has {some(weights, 2) or 'only a head'}); give `model`"
    )


def _outline(architecture: str) -> Network:
    """Names and shapes, without the time and memory that values take."""
    with torch.device("meta"):
        return Network(architecture, 1)


def _stated_timm_model(saved: Mapping[object, object]) -> str | None:
    """What timm's train.py wrote under "arch", unless that is one of torchvision's ResNets."""
    name = saved.get("arch")
    if not isinstance(name, str) or name in RESNETS or ":" in name:
        return None
    import timm

    if not timm.is_model(name):
        return None
    with torch.device("meta"):
        config = timm_model(name, pretrained=False).pretrained_cfg
    return None if _is_torchvisions(config) else TIMM + name


def _is_torchvisions(config: Mapping[str, Any]) -> bool:
    """timm's plain ResNets are torchvision's, key for key."""
    return config["architecture"] in RESNETS and (tuple(config["mean"]), tuple(config["std"])) == (MEAN, STD)
