"""model.safetensors: the weights, with a card in its metadata that says how to use them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from cgfast.errors import CgfastError
from cgfast.files import atomic
from cgfast.models.importing import backbone_weights, from_timm, load_safely, recognise_resnet
from cgfast.models.network import TIMM, Network, Weights
from cgfast.outputs import MODEL, check_not_misplaced, is_converted
from cgfast.runs.config import VERSION, check_version

SCRATCH = "scratch"


@dataclass
class Card:
    stage: str
    """pretext, linear, finetune or baseline."""
    method: str
    """The pretext method, "supervised", or a baseline's classifier."""
    architecture: str
    classes: list[str]
    size: int
    crop: str
    """How training cropped: "resized", "native" or "whole"."""
    scoring: str
    """The crops that `predict` and `evaluate` pool by default."""
    processing: dict[str, int | None]
    """What was done to the training images at conversion."""
    short_sides: list[int]
    """The least and the greatest among the training images."""
    task: str | None = None
    temperature: float | None = None
    """Divides the logits; None without validation data."""
    step: int = 0
    steps: int = 0
    """Of the whole schedule."""
    sampling: dict[str, Any] = field(default_factory=dict)

    @property
    def used_labels(self) -> bool:
        return self.stage != "pretext" or self.method == "supervised"

    def check_judges_images(self) -> None:
        if not self.used_labels and not self.task:
            raise CgfastError(f"a {self.method} run is only a backbone; give it to linear or finetune with --init")


def save_model(path: Path, weights: Weights, card: Card) -> None:
    metadata = {"cgfast": json.dumps({"version": VERSION} | asdict(card))}
    with atomic(path) as partial:
        partial.write_bytes(safetensors.torch.save(dict(weights), metadata))


def model_path(run: Path) -> Path:
    if not run.exists():
        raise CgfastError(f"{run} does not exist")
    if is_converted(run):
        check_not_misplaced(run, "a run or weights")
    if run.is_dir() and not (run / MODEL).is_file():
        inner = next((each.parent for each in sorted(run.glob(f"*/{MODEL}"))), None)
        advice = f"choose one of the runs in it, such as {inner}" if inner else "it is not a run, or has not finished"
        raise CgfastError(f"{run} has no {MODEL}: {advice}")
    return run / MODEL if run.is_dir() else run


def read_card(path: Path) -> Card | None:
    """None for a file that cgfast did not write."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            fields = json.loads((file.metadata() or {})["cgfast"])
    except (safetensors.SafetensorError, KeyError):
        return None
    check_version(fields.pop("version"), path)
    return Card(**fields)


def open_model(run: Path) -> tuple[Path, Card]:
    path = model_path(run)
    if not (card := read_card(path)):
        raise CgfastError(f"{path} is damaged, or is not a model that cgfast trained")
    return path, card


def load_model(run: Path) -> tuple[Network, Card]:
    path, card = open_model(run)
    if card.stage == "baseline":
        raise CgfastError(f"{run} is a baseline, not a network")
    return Network.of(card.architecture, load_safely(path), path), card


def imagenet(model: str | None) -> str:
    """The --init for a model's published ImageNet weights."""
    return TIMM + (model or "resnet50").removeprefix(TIMM)


def starting_point(init: str, model: str | None) -> tuple[str, Weights | None]:
    """The architecture and backbone weights that `--init` names."""
    if init == SCRATCH:
        return model or "resnet50", None
    weights: Weights
    if init.startswith(TIMM):
        architecture, weights = from_timm(init)
    elif not Path(init).exists():
        raise CgfastError(f"--init {init} does not exist; give a run, a weights file, {TIMM}NAME or {SCRATCH}")
    else:
        path = model_path(Path(init))
        weights, card = backbone_weights(load_safely(path), path), read_card(path)
        architecture = card.architecture if card else model or recognise_resnet(weights, path)
    if model not in (None, architecture):
        raise CgfastError(f"--init {init} is a {architecture}, but --model says {model}; leave out --model")
    return architecture, weights
