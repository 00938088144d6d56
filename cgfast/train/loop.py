"""The one loop: step, log, validate, save."""

import math
import time
from contextlib import ExitStack, closing
from itertools import takewhile
from typing import Any

import torch
import torch.distributed as dist

from cgfast.errors import CgfastError
from cgfast.loading.loader import Loader
from cgfast.runs.config import Config
from cgfast.runs.folder import RunFolder
from cgfast.runs.metrics import MetricsLog
from cgfast.terminal import Progress
from cgfast.train.interruptions import Interrupted, Interruptions
from cgfast.train.recipes import Recipe
from cgfast.train.step import Stepper

MOST_VALIDATIONS = 20
MAX_SAVING_SHARE = 0.02  # the end of an epoch saves unless that would take more than this share of the time


def epochs_a_validation(recipe: Recipe) -> int:
    return -(-recipe.epochs // MOST_VALIDATIONS)


class Loop:
    def __init__(
        self, stepper: Stepper, loader: Loader, validation: Loader | None, folder: RunFolder, config: Config
    ) -> None:
        self._stepper, self._loader, self._validation = stepper, loader, validation
        self._folder, self._config, self._ranks = folder, config, stepper.ranks
        self._interruptions = Interruptions()
        self._log: MetricsLog | None = None
        self.step, self._seconds = 0, 0.0
        self.last_row: dict[str, Any] = {}
        # Only rank 0 needs to see the folder, so nodes need no shared disk.
        if state := self._ranks.from_leader(folder.load_checkpoint):
            stepper.restore(state)
            self.step, self._seconds = state["step"], state["seconds"]
            self._ranks.say(f"resuming at step {self.step:,} of {stepper.steps:,}")
        self._logged_step, self._saved_step, self._waited_s, self._saving_s = self.step, self.step, 0.0, 0.0
        self._logged_at = self._saved_at = time.perf_counter()

    def run(self) -> None:
        """Train until the schedule ends or --max-steps is reached."""
        recipe, steps, stop = self._stepper.recipe, self._stepper.steps, self._stepper.stop
        with ExitStack() as stack:
            stack.enter_context(self._interruptions)
            if self._ranks.leads:
                self._log = stack.enter_context(closing(MetricsLog(self._folder, self.step)))
            images = recipe.batch_size
            progress = stack.enter_context(Progress("training", stop * images, self.step * images, self._ranks.leads))
            batches = stack.enter_context(
                closing(self._loader.steps(self.step, stop, lambda at: recipe.size_at(at, steps)))
            )
            self._logged_at = time.perf_counter()
            if self.step == stop and self._validation:  # stopped last time while it validated
                self._stop_if(self._validate(self._validation))
            while self.step < stop:
                asked = time.perf_counter()
                batch = next(batches)
                self._waited_s += time.perf_counter() - asked
                self._stepper(batch, self.step)
                self.step += 1
                self._after_step(stop, progress)
                progress.advance(images)

    def _after_step(self, stop: int, progress: Progress) -> None:
        epoch, within = divmod(self.step, len(self._loader))
        unsaved_s = time.perf_counter() - self._saved_at
        due = unsaved_s >= 60 * self._config.checkpoint_minutes
        due |= not within and MAX_SAVING_SHARE * unsaved_s >= self._saving_s
        signal, saves = self._agree(due or self.step == stop)
        validates = self.step == stop or (not within and epoch % epochs_a_validation(self._stepper.recipe) == 0)
        if not (signal or saves or validates or self.step % self._config.log_every == 0):
            return
        self.last_row |= (row := self._training_row())
        if self._log:
            self._log.write(row)
        if saves:
            self._save()  # before validating, which can fail
        if validates and self._validation and not signal:
            signal = self._validate(self._validation)
        self._stop_if(signal)
        shown = [f"{key} {self.last_row[key]:.3f}" for key in ("loss", "val_accuracy") if key in self.last_row]
        progress.detail = "  ".join([f"epoch {math.ceil(row['epoch'])}/{self._stepper.recipe.epochs}", *shown])
        self._logged_at = time.perf_counter()

    def _stop_if(self, signal: int) -> None:
        if signal:
            if self._saved_step != self.step:
                self._save()
            raise Interrupted(f"stopped and saved at step {self.step:,}; the same command carries on", signal)

    def _agree(self, saves: bool) -> tuple[int, bool]:
        """Clocks and signals differ between ranks, and all must act at the same step."""
        wishes = torch.tensor([self._interruptions.signal, saves])
        if self._ranks.count > 1:
            dist.all_reduce(wishes, dist.ReduceOp.MAX, group=self._ranks.control)
        return int(wishes[0]), bool(wishes[1])

    def _training_row(self) -> dict[str, Any]:
        recipe, results = self._stepper.recipe, self._stepper.tally.collect()
        if not math.isfinite(results["loss"]):
            raise self._diverged("loss is")
        elapsed_s = time.perf_counter() - self._logged_at
        self._seconds += elapsed_s
        row = {
            "step": self.step,
            "epoch": self.step / len(self._loader),
            "samples": self.step * recipe.batch_size,
            "seconds": self._seconds,
            "learning_rate": recipe.learning_rate * recipe.rate_factor(self.step - 1, self._stepper.steps),
            "images_per_second": (self.step - self._logged_step) * recipe.batch_size / elapsed_s,
            "data_wait_share": self._waited_s / elapsed_s,
        }
        self._logged_step, self._waited_s = self.step, 0.0
        return row | results

    def _diverged(self, what: str) -> CgfastError:
        kept = f"the checkpoint of step {self._saved_step:,} is kept" if self._saved_step else "nothing was saved"
        return CgfastError(
            f"the {what} not finite by step {self.step:,}; {kept}. Start again with a lower --learning-rate"
        )

    def _validate(self, loader: Loader) -> int:
        """Add the scores to this step's row. Returns the signal that cut it short, or 0."""
        with closing(loader.steps(0, len(loader))) as batches:
            results = self._stepper.validate(takewhile(lambda _: not self._interruptions.signal, batches))
        signal, _ = self._agree(False)
        if not signal:
            self.last_row |= results
            if self._log:
                self._log.add_to(self.step, results)
        return signal

    def _save(self) -> None:
        def save() -> None:
            state = self._stepper.state()
            # The loss of a step says nothing about the update that followed it.
            if not torch.stack([value.sum().isfinite() for value in state["objective"].values()]).all():
                raise self._diverged("weights are")
            self._folder.save_checkpoint(state | {"step": self.step, "seconds": self._seconds})

        started = time.perf_counter()
        self._ranks.from_leader(save)
        self._saved_step, self._saved_at = self.step, time.perf_counter()
        self._saving_s = self._saved_at - started
