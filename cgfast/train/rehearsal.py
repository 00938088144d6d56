"""Timing a little of each thing that a run does, with its real data, model and settings. Nothing is written."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from cgfast.evaluation.detector import Detector
from cgfast.evaluation.evaluate import score_images
from cgfast.loading.loader import Batch
from cgfast.loading.transfer import waiter
from cgfast.models.inference import GPU_BATCH_BYTES, Frozen
from cgfast.train import probe
from cgfast.train.memory_estimate import step_bytes
from cgfast.train.recipes import GROWTH, HEAD_FIRST_SHARE
from cgfast.train.run import Run
from cgfast.train.selection import Part

TRAINING_S, OTHER_S = 3.0, 1.0  # the least time that a measurement takes
WARM_UP_STEPS = 2  # one compiles, and one records CUDA graphs


@dataclass(frozen=True)
class Pace:
    """Seconds that things take. Those that the run does not do take none."""

    phases: list[tuple[float, float, float]]
    """From and to which share of the schedule a step takes how long."""
    warm_up_s: float
    validation_image_s: float
    probe_image_s: float
    scored_image_s: float

    def steps_s(self, first: int, stop: int, steps: int) -> float:
        return sum(
            max(0, min(stop, end * steps) - max(first, start * steps)) * step_s for start, end, step_s in self.phases
        )


class Rehearsal:
    """Every rank must make the same calls."""

    def __init__(self, run: Run) -> None:
        self._run, self._ranks = run, run.ranks
        self._wait = waiter(run.ranks.device)
        self._network = run.network()
        if not run.probes:
            self._stepper, self._loader = run.stepper(run.objective(self._network)), run.loader()

    def gpu_bytes(self) -> int:
        """Of one rank, estimated. Without a GPU, for one that has bfloat16."""
        run = self._run
        if run.probes:
            return GPU_BATCH_BYTES + sum(each.nbytes for each in self._network.parameters())
        imagined = self._ranks.device.type == "cpu" and run.config.precision == "auto"
        dtype = torch.bfloat16 if imagined else run.dtype
        (batch,) = self._loader.steps(0, 1)
        cached_pixels = (run.train.data.widths * run.train.data.heights)[run.train.indices].sum()
        cache_bytes = 3 * int(cached_pixels) if run.config.cache == "device" else 0
        return step_bytes(self._stepper.objective, run.recipe, batch, run.config.accumulate, dtype) + cache_bytes

    def pace(self, first_step: int, scored: Part | None) -> Pace:
        """For a run that carries on at `first_step`, and in the end scores images like those of `scored`."""
        run, lead = self._run, self._ranks.from_leader
        scored_s = lead(lambda: self._scored_image_s(scored)) if scored else 0.0
        if run.probes:
            return Pace([], 0.0, 0.0, lead(self._probe_image_s), scored_s)
        self._stepper.prepare(first_step)
        changes = {0.0, 1.0, *(GROWTH if run.recipe.start_size else ())}
        if run.recipe.head_first:
            changes.add(HEAD_FIRST_SHARE)
        phases, warm_up_s = [], 0.0
        for start, end in pairwise(sorted(changes)):
            if first_step <= end * run.steps and start * run.steps < run.stop:
                first_s, step_s = self._step_s(int((start + end) / 2 * run.steps))
                phases.append((start, end, step_s))
                warm_up_s += max(0.0, first_s - WARM_UP_STEPS * step_s)
        return Pace(phases, warm_up_s, self._validation_image_s(), 0.0, scored_s)

    def _seconds(self, work: Callable[[], Any]) -> float:
        started = time.perf_counter()
        work()
        self._wait()
        return time.perf_counter() - started

    def _seconds_each(self, work: Callable[[int], Any], least_s: float, most: float, together: bool = False) -> float:
        """Call `work` with growing counts until one takes long enough. Ranks that work `together` go by rank 0."""
        count = 1
        while True:
            seconds = self._seconds(partial(work, count))
            if together:
                seconds = self._ranks.from_leader(partial(float, seconds))
            if seconds >= least_s or count >= most:
                return seconds / count
            count = int(min(most, 16 * count, max(2 * count, 1.2 * count * least_s / seconds)))

    def _step_s(self, step: int) -> tuple[float, float]:
        """The seconds of warming up at this step of the schedule, and those of a step after that."""
        run = self._run
        size = run.recipe.size_at(step, run.steps)

        def train(batches: Iterator[Batch], count: int) -> None:
            for _ in range(count):
                self._stepper(next(batches), step)

        with closing(self._loader.steps(0, 10**9, lambda _: size)) as batches:
            first_s = self._seconds(lambda: train(batches, WARM_UP_STEPS))
            return first_s, self._seconds_each(lambda count: train(batches, count), TRAINING_S, run.steps, True)

    def _validation_image_s(self) -> float:
        """On a few images first: on a CPU, the nine classes of one whole batch can take minutes."""
        run = self._run
        if not run.validation:
            return 0.0
        validation = run.validation

        def validate(count: int) -> None:
            loader = run.validation_loader(validation.take(slice(count)))
            self._stepper.validate(loader.steps(0, len(loader)))

        validate(1)
        return self._seconds_each(validate, OTHER_S, len(validation), together=True)

    def _image_s(self, work: Callable[[Part], Any], part: Part) -> float:
        work(part.take(slice(1)))
        return self._seconds_each(lambda count: work(part.take(slice(count))), OTHER_S, len(part))

    def _probe_image_s(self) -> float:
        run = self._run
        frozen = Frozen(run.start.architecture, self._network.weights(), self._ranks.device, run.dtype)
        return self._image_s(lambda part: probe.extract(frozen, part, run.recipe, {}), run.train)

    def _scored_image_s(self, scored: Part) -> float:
        run = self._run
        detector = Detector.of_weights(self._network.weights(), run.card(0), run.folder, self._ranks.device)
        return self._image_s(lambda part: score_images(detector, part.data, part.indices), scored)
