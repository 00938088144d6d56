"""The pretext task: give each image a class, and the manipulation that goes with it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from cgfast.errors import CgfastError, check_choice
from cgfast.manipulations.backends import BACKENDS, OnDevice, execute, never_compiled
from cgfast.manipulations.checks import Normalize, check_images, check_tensor, checked_output
from cgfast.manipulations.making import Spec
from cgfast.manipulations.planner import Planner
from cgfast.manipulations.presets import PRESETS, Classes
from cgfast.manipulations.spelling import parse_task, resolve
from cgfast.seeds import Stream, derive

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
    The last two may also be text, as `--task` takes it.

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

    @never_compiled
    def __call__(
        self,
        images: torch.Tensor,
        seeds: torch.Tensor,
        *,
        normalize: Normalize = False,
        dtype: torch.dtype | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Manipulated images and their labels. See `apply` for the options."""
        check_images(images)
        check_tensor("seeds", seeds, torch.int64, (len(images),))
        output = checked_output(normalize, dtype)
        labels, *arrays = self._labels_and_program(seeds.to(images.device))
        return execute(images, arrays, self._planner.choices, output, self.backend), torch.as_tensor(labels)

    @never_compiled
    def draw(self, seeds: torch.Tensor, labels: torch.Tensor | None = None) -> Plan:
        """A class and parameters for each seed, on the seeds' device. Give `labels` to draw only the parameters."""
        check_tensor("seeds", seeds, torch.int64, (None,))
        if labels is None:
            drawn, params = self._draw(seeds)
        else:
            self._check_labels("labels", labels, len(seeds))
            drawn, params = self._draw(seeds, labels.to(seeds.device))
        return Plan(torch.as_tensor(drawn), seeds, torch.as_tensor(params))

    @never_compiled
    def apply(
        self, images: torch.Tensor, plan: Plan, *, normalize: Normalize = False, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """Carry out a plan on uint8 N x 3 x H x W images. The result is a new tensor in the same memory layout.

        With `normalize`, it is of `dtype` (float32 by default) and has a mean and a deviation taken out: ImageNet's
        for True, or the given (mean, std), as torchvision's Normalize takes them.
        """
        check_images(images)
        check_tensor("plan.seeds", plan.seeds, torch.int64, (len(images),))
        check_tensor("plan.params", plan.params, torch.float32, (len(images), 3))
        self._check_labels("plan.labels", plan.labels, len(images))
        output = checked_output(normalize, dtype)
        drawn = [part.detach().to(images.device) for part in (plan.seeds, plan.labels, plan.params)]
        if images.is_cpu:
            self._planner.check(*(part.numpy() for part in drawn))
        return execute(images, self._program(*drawn), self._planner.choices, output, self.backend)

    def each_class(self, seeds: torch.Tensor) -> Iterator[Plan]:
        """For each class, a plan that gives it to every image: a test that no lucky draw of labels can tilt."""
        for label in range(len(self.classes)):
            yield self.draw(derive(seeds, Stream.EACH_CLASS + label), torch.full_like(seeds, label))

    def _check_labels(self, name: str, labels: torch.Tensor, count: int) -> None:
        check_tensor(name, labels, torch.int64, (count,))
        if labels.is_cpu and count and not 0 <= labels.numpy().min() <= labels.numpy().max() < len(self.classes):
            raise CgfastError(f"{name} must be in the range 0 to {len(self.classes) - 1}")


def _classes(task: TaskSpec) -> Classes:
    if isinstance(task, str) and task in PRESETS:
        return dict(PRESETS[task])
    if isinstance(task, str):
        if re.fullmatch(r"[\w-]*", task):  # one class is no task
            check_choice("task", task, PRESETS)
        task = parse_task(task)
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
            raise CgfastError("two classes have the same name; tell them apart by giving one a name=")
    if not classes or not all(classes.values()):
        raise CgfastError("a task needs at least one class, and each class at least one manipulation")
    return classes
