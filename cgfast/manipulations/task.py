"""The pretext task: give each image a class, and the manipulation that goes with it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from cgfast.errors import CgfastError, check_choice
from cgfast.manipulations.backends import BACKENDS, OnDevice, execute
from cgfast.manipulations.definitions import Manipulation, manipulation
from cgfast.manipulations.planner import Planner
from cgfast.manipulations.presets import PRESETS, Classes
from cgfast.manipulations.program import Program
from cgfast.seeds import Array, Stream, derive

FLOAT_TYPES = (torch.float32, torch.bfloat16, torch.float16)
MAX_PIXELS = 200_000_000  # keeps offsets within one image in 32 bits

Spec = str | Manipulation
TaskSpec = str | Sequence[Spec] | Mapping[str, Spec | Sequence[Spec]]


@dataclass
class Plan:
    labels: torch.Tensor
    """int64, N."""
    seeds: torch.Tensor
    """int64, N."""
    params: torch.Tensor
    """float32, N x 3, in the order of the manipulation's parameters; unused ones are 0."""


class PretextTask:
    """`task` is a preset's name, a list of manipulations (one class each), or {class name: manipulations}.

    `odds` makes some classes likelier than others; by default all are equally likely.
    """

    def __init__(self, task: TaskSpec = "paper", backend: str = "auto", odds: Sequence[float] | None = None) -> None:
        check_choice("backend", backend, BACKENDS)
        self.backend = backend
        self.manipulations = _classes(task)
        self.classes = list(self.manipulations)
        odds = [1.0] * len(self.classes) if odds is None else list(odds)
        if len(odds) != len(self.classes) or not all(0 < odd < float("inf") for odd in odds):
            raise CgfastError(f"odds needs {len(self.classes)} positive numbers, one a class: {odds!r}")
        self.odds = odds
        self._planner = Planner(list(self.manipulations.values()), odds)
        self._draw = OnDevice(self._planner.draw, backend)
        self._program = OnDevice(self._planner.program, backend)
        self._labels_and_program = OnDevice(self._planner.labels_and_program, backend)

    def __call__(
        self, images: torch.Tensor, seeds: torch.Tensor, *, normalize: bool = False, dtype: torch.dtype | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Manipulated images and their labels. See `apply` for the options."""
        _check_images(images)
        _check_tensor("seeds", seeds, torch.int64, (len(images),))
        dtype = _result_type(normalize, dtype)
        labels, *arrays = self._labels_and_program(seeds.to(images.device))
        return self._execute(images, arrays, dtype), torch.as_tensor(labels)

    def draw(self, seeds: torch.Tensor, labels: torch.Tensor | None = None) -> Plan:
        """A class and parameters for each seed, on the seeds' device. Give `labels` to draw only the parameters."""
        _check_tensor("seeds", seeds, torch.int64, (None,))
        if labels is None:
            drawn, params = self._draw(seeds)
        else:
            self._check_labels("labels", labels, len(seeds))
            drawn, params = self._draw(seeds, labels.to(seeds.device))
        return Plan(torch.as_tensor(drawn), seeds, torch.as_tensor(params))

    def apply(
        self, images: torch.Tensor, plan: Plan, *, normalize: bool = False, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """Carry out a plan on uint8 N x 3 x H x W images. The result is a new tensor in the same memory layout.

        With `normalize`, it has ImageNet's mean and deviation taken out and is of `dtype` (float32 by default).
        """
        _check_images(images)
        _check_tensor("plan.seeds", plan.seeds, torch.int64, (len(images),))
        _check_tensor("plan.params", plan.params, torch.float32, (len(images), 3))
        self._check_labels("plan.labels", plan.labels, len(images))
        dtype = _result_type(normalize, dtype)
        drawn = [part.detach().to(images.device) for part in (plan.seeds, plan.labels, plan.params)]
        if images.is_cpu:
            self._planner.check(*(part.numpy() for part in drawn))
        return self._execute(images, self._program(*drawn), dtype)

    def each_class(self, seeds: torch.Tensor) -> Iterator[Plan]:
        """For each class, a plan that gives it to every image: a test that no lucky draw of labels can tilt."""
        for label in range(len(self.classes)):
            yield self.draw(derive(seeds, Stream.EACH_CLASS + label), torch.full_like(seeds, label))

    def _execute(self, images: torch.Tensor, arrays: Sequence[Array], dtype: torch.dtype) -> torch.Tensor:
        return execute(images, Program._make([*arrays, self._planner.kinds]), dtype, self.backend)

    def _check_labels(self, name: str, labels: torch.Tensor, count: int) -> None:
        _check_tensor(name, labels, torch.int64, (count,))
        if labels.is_cpu and count and not 0 <= labels.numpy().min() <= labels.numpy().max() < len(self.classes):
            raise CgfastError(f"{name} must be in the range 0 to {len(self.classes) - 1}")


def _result_type(normalize: bool, dtype: torch.dtype | None) -> torch.dtype:
    dtype = dtype or (torch.float32 if normalize else torch.uint8)
    if dtype not in (FLOAT_TYPES if normalize else (torch.uint8,)):
        raise CgfastError(
            f"dtype {dtype} does not go with normalize={normalize}: normalised images are float32, bfloat16 or "
            "float16, and others are uint8"
        )
    return dtype


def _classes(task: TaskSpec) -> Classes:
    def resolve(spec: object) -> Manipulation:
        if not isinstance(spec, str | Manipulation):
            raise CgfastError(f"a task is made of manipulations or their names, not {type(spec).__name__}")
        return spec if isinstance(spec, Manipulation) else manipulation(spec)

    if isinstance(task, str) and "," in task:
        task = [name.strip() for name in task.split(",")]
    if isinstance(task, str):
        check_choice("task", task, PRESETS)
        return dict(PRESETS[task])
    if isinstance(task, Mapping):
        classes = {
            str(name): tuple(map(resolve, specs if isinstance(specs, list | tuple | set) else [specs]))
            for name, specs in task.items()
        }
    elif not isinstance(task, Collection):
        raise CgfastError(f"a task is a preset's name, or a list or dict of manipulations, not {type(task).__name__}")
    else:
        classes = {each.name: (each,) for each in map(resolve, task)}
        if len(classes) < len(task):
            raise CgfastError("two classes have the same name; tell them apart with manipulation(kind, name=...)")
    if not classes or not all(classes.values()):
        raise CgfastError("a task needs at least one class, and each class at least one manipulation")
    return classes


def _check_tensor(name: str, value: object, dtype: torch.dtype, shape: tuple[int | None, ...]) -> None:
    if not isinstance(value, torch.Tensor):
        raise CgfastError(f"{name} must be a torch tensor, not {type(value).__name__}")
    if value.dtype != dtype:
        raise CgfastError(f"{name} must have dtype {dtype}, not {value.dtype}")
    if value.ndim != len(shape) or any(want not in (None, have) for want, have in zip(shape, value.shape, strict=True)):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise CgfastError(f"{name} must have shape [{wanted}], not {list(value.shape)}")


def _check_images(images: torch.Tensor) -> None:
    _check_tensor("images (N x 3 x H x W)", images, torch.uint8, (None, 3, None, None))
    if not 0 < images.shape[2] * images.shape[3] <= MAX_PIXELS:
        raise CgfastError(f"images must have 1 to {MAX_PIXELS:,} pixels each, not shape {list(images.shape)}")
