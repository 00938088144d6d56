"""The weights that `init` names: a run, a file, a published model or none."""

from dataclasses import dataclass
from pathlib import Path

from cgfast.errors import CgfastError
from cgfast.models.importing import from_timm, read_backbone
from cgfast.models.network import TIMM, Weights
from cgfast.runs.card import Card
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import has_card, model_path, read_model

SCRATCH = "scratch"
DEFAULT_MODEL = "resnet50"


@dataclass(frozen=True)
class Backbone:
    architecture: str
    weights: Weights | None
    """None for random ones."""
    origin: tuple[RunFolder, Card] | None = None
    """The run that made them, if cgfast did."""


def imagenet(model: str | None) -> str:
    """The `init` for a model's published ImageNet weights."""
    return TIMM + (model or DEFAULT_MODEL).removeprefix(TIMM)


def load_backbone(init: str, model: str | None) -> Backbone:
    if init == SCRATCH:
        return Backbone(model or DEFAULT_MODEL, None)
    if init.startswith(TIMM):
        backbone = Backbone(*from_timm(init))
    elif Path(init).exists():
        backbone = _from_file(model_path(Path(init)), model)
    else:
        raise CgfastError(f"`init` {init} does not exist; give a run, a weights file, {TIMM}NAME or {SCRATCH}")
    if model not in (None, backbone.architecture):
        raise CgfastError(f"`init` {init} is a {backbone.architecture}, but `model` says {model}; leave out `model`")
    return backbone


def _from_file(path: Path, model: str | None) -> Backbone:
    folder = RunFolder(path.parent)
    if not has_card(path) and not (path == folder.model and folder.seen.exists()):
        return Backbone(*read_backbone(path, model))
    _, card = read_model(path)
    return Backbone(*read_backbone(path, card.architecture), origin=(folder, card))
