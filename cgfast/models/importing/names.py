"""Finding a backbone among a checkpoint's tensors, whatever wraps it and whatever lies beside it."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn

from cgfast.errors import CgfastError
from cgfast.models.network import Weights
from cgfast.text import some

# The first that a dict has is taken.
_WRAPPERS = ("classy_state_dict", "base_model", "model_state_dict", "state_dict", "model", "student", "net", "trunk")
_MOST_WRAPPERS = 8  # a pickled dict can hold itself
_CLASSIFIERS = ("fc", "head", "heads", "head_dist", "classifier")
_PRETEXT_HEADS = ("projection_head", "prediction_head", "projector", "predictor")
# Words in the name of a copy that trails the trained network: MoCo's encoder_k, Lightly's backbone_momentum.
_COPY_WORDS = {"momentum", "ema", "swa", "teacher", "target", "key", "k"}
# The children with weights, by their place in nn.Sequential(*resnet.children()).
_RESNET_CHILDREN = {0: "conv1", 1: "bn1", 4: "layer1", 5: "layer2", 6: "layer3", 7: "layer4", 9: "fc"}


def state_dict_of(saved: Any, source: object) -> Weights:
    for _ in range(_MOST_WRAPPERS):
        if isinstance(saved, Mapping):
            saved = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), Mapping)), saved)
    if not isinstance(saved, Mapping) or not any(map(torch.is_tensor, saved.values())):
        raise CgfastError(f"{source} holds no state_dict of tensors; save the model's state_dict(), not the model")
    # torch.compile puts _orig_mod wherever it was applied.
    return {str(key).replace("_orig_mod.", ""): value for key, value in saved.items() if torch.is_tensor(value)}


def name_sequential_resnets(tensors: Weights) -> Weights:
    """Lightly keeps a ResNet's layers in an nn.Sequential, so backbone.0.weight stands for backbone.conv1.weight."""
    landmark = "7.0.conv1.weight"
    prefixes = [key.removesuffix(landmark) for key in tensors if f".{key}".endswith(f".{landmark}")]
    renames = {f"{prefix}{n}.": f"{prefix}{name}." for prefix in prefixes for n, name in _RESNET_CHILDREN.items()}

    def named(key: str) -> str:
        return next((new + key.removeprefix(old) for old, new in renames.items() if key.startswith(old)), key)

    return {named(key): value for key, value in tensors.items()}


def find_backbone(tensors: Weights, backbone: nn.Module, source: object) -> Weights:
    """All that lies under the backbone's prefix, but heads. Strays stay, for a strict load to refuse."""
    own = backbone.state_dict().keys()
    prefixes = _likely_prefixes(tensors, own)
    trained = [prefix for prefix in prefixes if _COPY_WORDS.isdisjoint(re.split(r"[._]", prefix.lower()))]
    prefixes = trained or prefixes
    heads = tuple(f"{name}." for name in (*_CLASSIFIERS, *_PRETEXT_HEADS, *_timm_classifiers(backbone)))

    def under(prefix: str) -> Weights:
        bare = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        return {key: value for key, value in bare.items() if key in own or not key.startswith(heads)}

    weights, *others = map(under, prefixes)
    if not all(_equal(weights, other) for other in others):  # one module under two names is saved twice
        raise CgfastError(
            f"{source} holds {len(prefixes)} different backbones ({some(f'{prefix}*' for prefix in prefixes)}), "
            "and nothing says which to take; save the state_dict of the one that you want"
        )
    return weights


def _likely_prefixes(keys: Collection[str], own: Collection[str]) -> list[str]:
    """Those that have most of the backbone's names under them; failing that, the nearest miss."""
    counts: Counter[str] = Counter()
    for key in keys:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", key))]
        counts.update(key[:start] for start in starts if key[start:] in own)
    likely = [prefix for prefix, count in counts.items() if count > len(own) / 2]
    return likely or [max(counts, key=counts.__getitem__, default="")]


def _timm_classifiers(backbone: nn.Module) -> tuple[str, ...]:
    names = getattr(backbone, "pretrained_cfg", {}).get("classifier") or ()
    return (names,) if isinstance(names, str) else tuple(names)


def _equal(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(torch.equal(value, second[key]) for key, value in first.items())
