"""Backbones that other tools saved: torchvision, DDP, torch.compile, MoCo, VISSL, timm, Lightning and Lightly."""

from collections.abc import Mapping
from pathlib import Path

from cgfast.errors import CgfastError
from cgfast.models.importing.configs import architecture_of
from cgfast.models.importing.files import check_finite, load_safely, load_without_objects
from cgfast.models.importing.names import find_backbone, name_sequential_resnets, state_dict_of
from cgfast.models.importing.published import from_folder, from_timm, is_published
from cgfast.models.network import RESNETS, Network, Weights
from cgfast.models.timm_models import TimmModel
from cgfast.text import some

__all__ = ["from_folder", "from_timm", "is_published", "load_safely", "read_backbone", "recognise_resnet"]


def read_backbone(path: Path, architecture: str | None) -> tuple[str, Weights]:
    """The architecture, given or recognised, and finite tensors that fit it, under their bare names."""
    saved = load_without_objects(path)
    tensors = state_dict_of(saved, path)
    architecture = architecture or _stated_timm_model(saved)
    if architecture is None or architecture in RESNETS:
        tensors = name_sequential_resnets(tensors)
    if architecture is None:
        smallest = Network.outline("resnet18")  # every other ResNet has its names too
        architecture = recognise_resnet(find_backbone(tensors, smallest.backbone, path), path)
    network = Network.outline(architecture)
    weights = find_backbone(tensors, network.backbone, path)
    network.check_fits(weights, path)
    check_finite(weights, path)
    return architecture, weights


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


def _stated_timm_model(saved: Mapping[object, object]) -> str | None:
    """What timm's train.py wrote under "arch", unless that is one of torchvision's ResNets."""
    name = saved.get("arch")
    if not isinstance(name, str) or name in RESNETS or ":" in name:
        return None
    import timm

    if not timm.is_model(name):
        return None
    architecture = architecture_of(TimmModel(name))
    return None if architecture in RESNETS else architecture
