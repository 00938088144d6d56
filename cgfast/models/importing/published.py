"""Weights as timm publishes them: by timm's name, by the hub's, or in a folder like the hub's."""

from contextlib import suppress
from pathlib import Path

from cgfast.errors import CgfastError
from cgfast.models.importing.configs import (
    CONFIG,
    OPEN_CLIP_CONFIG,
    architecture_of,
    as_published,
    is_for_quick_gelu,
    read_config,
    registered,
    with_open_clip_config,
)
from cgfast.models.importing.files import check_finite
from cgfast.models.importing.hub import Folder, NotPublishedError, Repository, fetch_url
from cgfast.models.network import Weights
from cgfast.models.timm_models import TIMM, TimmModel
from cgfast.models.uninitialised import Uninitialised
from cgfast.text import some

HUB = "hf-hub:"
OPEN_CLIP = "open_clip_model.safetensors"
WEIGHTS = ("model.safetensors", OPEN_CLIP, "pytorch_model.bin", "open_clip_pytorch_model.bin")


def is_published(init: str) -> bool:
    """Whether it is a name for `from_timm`, and not a path."""
    return init.startswith((TIMM, HUB))


def from_timm(name: str) -> tuple[str, Weights]:
    """The architecture and the published weights of timm:NAME or hf-hub:OWNER/NAME."""
    bare = name.removeprefix(TIMM)
    if bare.startswith(HUB):
        return _from_files(Repository(bare.removeprefix(HUB)), WEIGHTS)
    model = as_published(TimmModel.parse(bare))
    config = registered(model)
    if config.hf_hub_id:
        path = Repository(config.hf_hub_id).fetch(_likeliest_first(model))
    elif config.url:
        path = fetch_url(config.url)
    else:
        raise CgfastError(f"timm has no published weights for {bare}; give it as `model`, with `init` scratch")
    return _load(model, path)


def from_folder(path: Path) -> tuple[str, Weights]:
    """Like `from_timm`, of a folder with a config.json, or of one weights file in it."""
    if path.is_file():
        return _from_files(Folder(path.parent), (path.name,))
    others = [each.name for each in path.glob("*.safetensors")]
    return _from_files(Folder(path), (*WEIGHTS, *others) if len(others) == 1 else WEIGHTS)


def _from_files(source: Folder | Repository, names: tuple[str, ...]) -> tuple[str, Weights]:
    model = read_config(source.fetch([CONFIG], also=f", with the {WEIGHTS[0]} or {OPEN_CLIP} beside it,"))
    # One request for a file that the hub may not have, and none once the weights are here.
    is_new = source.find(names) is None
    path = source.fetch(_likeliest_first(model) if names == WEIGHTS else names)
    if is_new and path.name.startswith("open_clip") and "quickgelu" not in model.name:
        with suppress(NotPublishedError):
            source.fetch([OPEN_CLIP_CONFIG])
    if open_clip_config := source.find([OPEN_CLIP_CONFIG]):
        model = with_open_clip_config(model, open_clip_config)
    return _load(model, path)


def _likeliest_first(model: TimmModel) -> list[str]:
    config = registered(model)
    first = config.hf_hub_filename or (OPEN_CLIP if is_for_quick_gelu(config) else WEIGHTS[0])
    return list(dict.fromkeys([first, *WEIGHTS]))


def _load(model: TimmModel, path: Path) -> tuple[str, Weights]:
    """timm knows each publisher's names. It reads safetensors, and anything else with weights_only."""
    import timm

    try:
        with Uninitialised() as building:
            built = timm.create_model(model.name, pretrained=True, **model.keywords(file=str(path)))
    except Exception as error:  # the readers and the converters raise many types
        reason = " ".join(str(error).replace("`", "").split())[:200]
        raise CgfastError(f"{path} is damaged, or does not hold plain weights of {model} ({reason})") from error
    # timm lets weights be missing whenever it drops a head.
    own = built.state_dict(keep_vars=True)
    if missing := [key for key in own if own[key] not in building.loaded and not key.endswith("num_batches_tracked")]:
        raise CgfastError(f"the weights in {path} do not fit {model} (missing: {some(missing, 3)})")
    weights = built.state_dict()
    check_finite(weights, path)
    return architecture_of(model), weights
