"""The model that published weights are for, by timm's registry or by the config.json beside them."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cgfast.errors import CgfastError
from cgfast.models.network import RESNETS
from cgfast.models.timm_models import NORMALISATION, TimmModel, own_side
from cgfast.models.uninitialised import Uninitialised
from cgfast.normalization import MEAN, STD

CONFIG, OPEN_CLIP_CONFIG = "config.json", "open_clip_config.json"
# The head is replaced, and every ViT that can takes any size.
_IMMATERIAL = ("num_classes", "dynamic_img_size", "strict_img_size")

_Deviation = Annotated[float, Meta(gt=0)]


class _Pretrained(Struct):
    tag: str | None = None
    mean: tuple[float, float, float] | None = None
    std: tuple[_Deviation, _Deviation, _Deviation] | None = None
    input_size: tuple[int, int, int] | None = None


class _Config(_Pretrained, kw_only=True):
    """Older files have the fields of `pretrained_cfg` at the top."""

    architecture: str
    pretrained_cfg: _Pretrained | None = None
    model_args: dict[str, Any] | None = None
    global_pool: str | None = None


class _OpenClipTower(Struct):
    layers: int | list[int] = 12
    """A list for a ResNet."""
    timm_model_name: str | None = None


class _OpenClipModel(Struct):
    vision_cfg: _OpenClipTower
    quick_gelu: bool = False
    """Of the text tower, and of the image tower if that is OpenCLIP's own ViT."""


class _OpenClipConfig(Struct):
    model_cfg: _OpenClipModel


def registered(model: TimmModel) -> Any:
    """timm's `PretrainedCfg`: that of the first tag, if the name has none."""
    from timm.models import get_pretrained_cfg

    try:
        return get_pretrained_cfg(model.name, allow_unregistered=False)
    except RuntimeError as error:
        raise CgfastError(f"timm has no weights {model.name!r}: {error}") from error


def is_for_quick_gelu(config: Any) -> bool:
    """timm says so in a note, and builds the model with GELU all the same unless its name says quickgelu."""
    return "quickgelu" in " ".join(config.notes or ()).lower()


def as_published(model: TimmModel) -> TimmModel:
    """With its tag, and with the activation that the weights were trained with."""
    config = registered(model)
    name = config.architecture
    if is_for_quick_gelu(config) and "quickgelu" not in name:
        name = name.replace("_clip_", "_clip_quickgelu_")
    return TimmModel(f"{name}.{config.tag}" if config.tag else name, model.options)


def architecture_of(model: TimmModel) -> str:
    """timm's plain ResNets are torchvision's, key for key."""
    config = registered(model)
    options = {"mean": config.mean, "std": config.std} | model.options
    is_plain = options.keys() == set(NORMALISATION) and (tuple(options["mean"]), tuple(options["std"])) == (MEAN, STD)
    return config.architecture if config.architecture in RESNETS and is_plain else str(model)


def read_config(path: Path) -> TimmModel:
    config = _decode(path, _Config, "timm")
    try:
        return _model_of(config)
    except CgfastError as error:
        raise CgfastError(f"{path}: {error}") from error


def with_open_clip_config(model: TimmModel, path: Path) -> TimmModel:
    """Of weights that timm's registry does not know, only that file gives the activation."""
    config = _decode(path, _OpenClipConfig, "OpenCLIP").model_cfg
    is_own_vit = isinstance(config.vision_cfg.layers, int) and not config.vision_cfg.timm_model_name
    if config.quick_gelu and is_own_vit and "quickgelu" not in model.name:
        return TimmModel(model.name, {"act_layer": "quick_gelu"} | model.options)
    return model


def _decode[T](path: Path, kind: type[T], library: str) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        reason = str(error).replace("`", "")
        raise CgfastError(f"{path} does not describe a model of {library} ({reason}); take {library}'s copy") from error


def _model_of(config: _Config) -> TimmModel:
    from timm.models import list_pretrained

    stated, model = config.pretrained_cfg or config, TimmModel(config.architecture)
    if is_known := bool(stated.tag) and f"{model.name}.{stated.tag}" in list_pretrained():
        model = as_published(TimmModel(f"{model.name}.{stated.tag}"))
    usual = registered(model)
    options = {key: value for key, value in (config.model_args or {}).items() if key not in _IMMATERIAL}
    channels, *size = stated.input_size or usual.input_size
    if options.pop("in_chans", channels) != 3:
        raise CgfastError("the model does not take the three channels of an RGB image")
    # A name without a tag stands for timm's first one, which a later timm may change.
    for key, value in (("mean", stated.mean), ("std", stated.std)):
        if value and (not is_known or value != tuple(getattr(usual, key))):
            options[key] = list(value)
    with Uninitialised():
        built = TimmModel(model.name, options).create()
    if usual.fixed_input_size and stated.input_size and size != [own_side(built)] * 2:
        options.setdefault("img_size", size)
    pooling = getattr(built, "global_pool", None)
    if config.global_pool and isinstance(pooling, str) and pooling != config.global_pool:
        options.setdefault("global_pool", config.global_pool)
    if options.get("global_pool") == "":
        raise CgfastError("the model has no global_pool, so it gives no features of a whole image")
    return TimmModel(model.name, options)
