"""Every setting of a run. Each field is a flag; those left as None are filled in by the recipe."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from cgfast.errors import CgfastError, check_choice, check_range

VERSION = 1
STAGES = ("pretext", "linear", "finetune")
METHODS = ("manipulations", "rotnet", "jigsaw", "simclr", "moco", "barlow", "supervised")
RECIPES = ("paper", "fast", "enet", "rezende", "rezende-two-stage")
COMPILE_MODES = ("auto", "on", "off", "graphs")


def setting(
    default: Any,
    text: str,
    choices: Sequence[str] = (),
    within: tuple[float, float] | None = None,
    free: bool = False,
) -> Any:
    """A `free` setting says where or how fast to compute, and so may differ when a run resumes."""
    return field(default=default, metadata={"help": text, "choices": choices, "within": within, "free": free})


_RECIPE_INPUTS = ("stage", "data", "init", "recipe", "method", "model", "batch_size", "fraction", "optimizer", "crops")
_POSITIVE = (1, 10**12)


@dataclass(frozen=True)
class Config:
    stage: str = setting("pretext", "what to train", STAGES)
    data: list[str] | None = setting(None, "training images: datasets, folders or manifests", free=True)
    out: str | None = setting(None, "the run's folder; an unfinished run in it carries on", free=True)
    val_data: list[str] | None = setting(None, "validation images (pretext: by default, a tenth of --data)", free=True)
    init: str | None = setting(None, "starting weights: a run, a weights file, timm:NAME or scratch", free=True)
    recipe: str | None = setting(None, "default: paper for pretext, enet for ENet, fast otherwise", RECIPES)
    method: str = setting("manipulations", "how to pretrain", METHODS)
    model: str | None = setting(
        None, "resnet18, resnet50, ..., enet or timm:NAME; default: that of --init, or resnet50"
    )
    task: str = setting("paper", "pretext classes: a preset, or manipulations joined by commas")
    size: int | None = setting(None, "side of a crop in pixels (224)", within=(8, 4000))
    batch_size: int | None = setting(None, "crops a step over all ranks", within=(2, 10**6))
    epochs: int | None = setting(None, "length of the schedule", within=_POSITIVE)
    max_steps: int | None = setting(None, "pause at this step, keeping the schedule", within=_POSITIVE, free=True)
    seed: int = setting(0, "seeds the weights, order, crops, manipulations and splits", within=(0, 2**63 - 1))

    fraction: float = setting(1.0, "train on this share of each class, in whole groups", within=(1e-9, 1))
    ignore_groups: bool = setting(False, "sample --fraction by image, as the paper did")
    folds: int | None = setting(None, "cross-validate by group: a run a fold", within=(2, 1000))
    hold_out: str | None = setting(None, "cross-validate by this manifest column: a run for each value")

    optimizer: str | None = setting(
        None, "overrides the recipe's", ("sgd", "nesterov", "lars", "adam", "adamw", "muon")
    )
    learning_rate: float | None = setting(None, "the peak rate, used as given", within=(0, 1e30))
    weight_decay: float | None = setting(None, "not applied to BatchNorm or biases", within=(0, 1e3))
    schedule: str | None = setting(
        None, "tenfold drops, straight up and down, or a cosine", ("steps", "cycle", "cosine")
    )
    crop: str | None = setting(
        None, "random resized crops, unresampled ones, or no crop", ("resized", "native", "whole")
    )
    scoring: str | None = setting(None, "the crops that predict and evaluate pool", ("center", "ten", "tiled"))
    head_width: int | None = setting(None, "width of a self-supervised method's head", within=(1, 65_536))
    orders: int | None = setting(None, "how many orders of the patches jigsaw tells apart (2000)", within=(2, 10_000))
    start_size: int | None = setting(None, "crops start this small and grow to --size", within=(8, 4000))
    crops: int | None = setting(None, "crops from each decoded image", within=(1, 1024))
    balanced: bool | None = setting(None, "draw the classes equally often")
    degrade: bool | None = setting(None, "train on resized and recompressed versions of the images too")
    freeze_early: bool | None = setting(None, "keep a pretrained ResNet's weights up to layer2 as they are")
    sync_bn: bool = setting(False, "BatchNorm over the whole batch, not each rank's part")
    block_shuffle: bool = setting(False, "shuffle 2 GB at a time, for data larger than memory")

    device: str = setting("auto", "cpu, cuda or cuda:N", free=True)
    precision: str = setting("auto", "auto picks the fastest", ("auto", "fp32", "bf16", "fp16"), free=True)
    compile: str = setting("auto", "auto: on for long runs on CUDA; graphs: CUDA graphs too", COMPILE_MODES, free=True)
    accumulate: int = setting(1, "split each rank's batch into this many passes", within=_POSITIVE, free=True)
    loader: str = setting("cgfast", "what decodes and crops", ("cgfast", "dali", "ffcv"), free=True)
    cache: str = setting("auto", "where decoded pixels are kept", ("auto", "off", "device"), free=True)
    threads: int | None = setting(None, "loader threads a rank", within=(1, 1024), free=True)
    log_every: int = setting(50, "steps between lines of metrics.jsonl", within=_POSITIVE, free=True)
    checkpoint_minutes: float = setting(10.0, "the longest time between checkpoints", within=(0, 1e6), free=True)
    overwrite: bool = setting(False, "discard the run in --out and start again", free=True)

    def __post_init__(self) -> None:
        for each in fields(self):
            value, kind = getattr(self, each.name), value_type(each.type)
            if value is None and each.default is None:
                continue
            if type(value) not in ((int, float) if kind is float else (kind,)):
                raise CgfastError(f"{flag(each.name)} takes a value of type {kind.__name__}, not {value!r}")
            if each.metadata["choices"]:
                check_choice(flag(each.name), value, each.metadata["choices"])
            if each.metadata["within"]:
                check_range(flag(each.name), value, *each.metadata["within"])

    @property
    def uses_labels(self) -> bool:
        return self.stage != "pretext" or self.method == "supervised"

    def last_step(self, steps: int) -> int:
        """Where a schedule of this many steps ends or pauses."""
        return min(steps, self.max_steps or steps)

    def sampling(self) -> dict[str, Any]:
        return {"fraction": self.fraction, "by": "image" if self.ignore_groups else "group"}

    def settings(self) -> dict[str, Any]:
        """What is worth giving back with --config."""
        return {key: value for key, value in asdict(self).items() if key not in ("max_steps", "overwrite")}

    def fixed(self) -> dict[str, Any]:
        """What a resumed run must share with its start, by flag."""
        return {flag(each.name): getattr(self, each.name) for each in fields(self) if not each.metadata["free"]}


def flag(name: str) -> str:
    return name if name == "stage" else "--" + name.replace("_", "-")


def value_type(annotation: Any) -> type:
    if isinstance(annotation, UnionType):
        (annotation,) = set(get_args(annotation)) - {NoneType}
    return get_origin(annotation) or annotation


def check_version(found: object, name: object) -> None:
    if found != VERSION:
        raise CgfastError(f"{name} has format version {found!r} and this cgfast reads {VERSION}; upgrade cgfast")


def read_json(path: Path) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
    except ValueError as error:
        raise CgfastError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(saved, dict):
        raise CgfastError(f"{path} must hold one JSON object")
    check_version(saved.pop("version", VERSION), path)
    return saved


def read_settings(path: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """The settings in a run's config.json, or in a file of the same form, with `overrides` on top.

    What the recipe filled in is worked out again if an override changes what it was worked out from.
    """
    settings = {key.replace("-", "_"): value for key, value in read_json(path).items()}
    filled = settings.pop("resolved", {}).get("filled", {})
    if any(key in overrides and overrides[key] != settings.get(key) for key in _RECIPE_INPUTS):
        settings = {key: value for key, value in settings.items() if key not in filled or filled[key] != value}
    for key, value in settings.items():
        check_choice(f"setting in {path}:", key, [each.name for each in fields(Config)])
        if key in ("data", "val_data") and isinstance(value, str):
            settings[key] = [value]
    return settings | overrides
