"""--dry-run: what is left of some runs, and how long it would take at the pace of a rehearsal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cgfast.models.precision import DTYPES
from cgfast.train.compiling import Preparation, choose_preparation
from cgfast.train.loop import epochs_a_validation
from cgfast.train.rehearsal import Pace, Rehearsal
from cgfast.train.run import Run
from cgfast.train.selection import Part


@dataclass(frozen=True)
class Work:
    """What is left of one run."""

    run: Run
    first_step: int = 0
    tested: Part | None = None
    """The images that it is scored on afterwards, if it is a fold."""

    @property
    def steps(self) -> int:
        return max(0, self.run.stop - self.first_step)

    @property
    def preparation(self) -> Preparation:
        run = self.run
        if run.probes:
            return Preparation("off", searches=False)
        return choose_preparation(run.config, run.ranks, run.recipe.pixels(self.steps))

    @property
    def scored(self) -> list[Part]:
        calibration = self.run.validation if self.run.config.uses_labels else None
        return [part for part in (calibration, self.tested) if part]

    def seconds(self, pace: Pace) -> float:
        """Without the probe's features, which folds share."""
        run = self.run
        steps_between = epochs_a_validation(run.recipe) * run.steps // run.recipe.epochs or 1
        validations = (run.stop - 1) // steps_between - self.first_step // steps_between + 1
        return (
            pace.steps_s(self.first_step, run.stop, run.steps)
            + validations * len(run.validation or ()) * pace.validation_image_s
            + sum(map(len, self.scored)) * pace.scored_image_s
        )


@dataclass(frozen=True)
class Outline:
    settings: dict[str, object]
    """Of the run that is rehearsed, with nothing "auto" among those that choose how it computes."""
    runs: int
    ranks: int
    batch_size: int
    training_images: int
    validation_images: int
    steps: int
    """Of all the runs together, as are the next two."""
    steps_left: int
    samples_left: int
    gpu_bytes: int


class DryRun:
    """For one run or the folds of one, which are alike enough for one rehearsal. All ranks make the same calls."""

    def __init__(self, works: Sequence[Work]) -> None:
        self._works, self._left = works, [work for work in works if work.steps]
        self.first = min(self._left or works, key=lambda work: work.first_step)
        """The one that is rehearsed. It has every part of the schedule ahead of it that any other has."""

    @cached_property
    def _rehearsal(self) -> Rehearsal:
        return Rehearsal(self.first.run)

    @property
    def kind(self) -> object:
        """Equal for dry runs that go at the same pace."""
        work, run = self.first, self.first.run
        settings = replace(run.config, seed=0, fraction=1.0, epochs=None, learning_rate=None, init=None)
        parts = bool(run.validation), bool(work.scored), work.first_step
        return repr(settings), work.preparation, run.train.data.fingerprint(), run.start.weights is None, parts

    def outline(self) -> Outline:
        run = self.first.run
        resolved = {
            "device": str(run.ranks.device),
            "precision": next(name for name, dtype in DTYPES.items() if dtype == run.dtype),
            "compile": self.first.preparation.compile,
        }
        return Outline(
            settings=run.config.settings() | resolved,
            runs=len(self._works),
            ranks=run.ranks.count,
            batch_size=run.recipe.batch_size,
            training_images=len(run.train),
            validation_images=len(run.validation or ()),
            steps=sum(work.run.steps for work in self._works),
            steps_left=sum(work.steps for work in self._left),
            samples_left=(self._probed_images() or sum(work.steps * work.run.recipe.batch_size for work in self._left)),
            gpu_bytes=self._rehearsal.gpu_bytes(),
        )

    def pace(self) -> Pace:
        return self._rehearsal.pace(self.first.first_step, next(iter(self.first.scored), None))

    def seconds(self, pace: Pace) -> float:
        if not self._left:
            return 0.0
        once_s = pace.warm_up_s + self._probed_images() * pace.probe_image_s
        return once_s + sum(work.seconds(pace) for work in self._left)

    def _probed_images(self) -> int:
        indices = [work.run.train.indices for work in self._left if work.run.probes]
        return len(np.unique(np.concatenate(indices))) if indices else 0
