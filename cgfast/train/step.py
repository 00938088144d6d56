"""One training step, and the state that it changes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from cgfast.loading.loader import Batch
from cgfast.models.precision import autocast
from cgfast.runs.checkpoint import Checkpoint
from cgfast.train.compiling import Compiled, choose_preparation, searching_cudnn
from cgfast.train.distributing import distribute
from cgfast.train.objective import Objective, Scored
from cgfast.train.optimizers import make_optimizers, set_rates
from cgfast.train.plan import Stepping
from cgfast.train.recipes import Recipe
from cgfast.train.sync_bn import synchronise_batch_norm
from cgfast.train.tally import Tally


class Stepper:
    def __init__(self, objective: Objective, recipe: Recipe, stepping: Stepping) -> None:
        self.objective, self.recipe, self.stepping = objective, recipe, stepping
        self.ranks, self.dtype = stepping.ranks, stepping.dtype
        if recipe.sync_bn and self.ranks.count > 1:
            synchronise_batch_norm(objective, self.ranks.device)
        objective.to(self.ranks.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._distributed = distribute(objective, self.ranks) if self.ranks.count > 1 else None
        self._model: Callable[..., Scored] = self._distributed or objective
        self._is_prepared = self._searches = False
        self._optimizers = make_optimizers(objective, recipe, self.dtype)
        self._scaler = torch.GradScaler(self.ranks.device.type, enabled=self.dtype == torch.float16)
        self.tally = Tally(objective.classes, self.ranks)

    def __call__(self, batch: Batch, step: int) -> None:
        if not self._is_prepared:
            self.prepare(step)
        with searching_cudnn() if self._searches else nullcontext():
            self._step(batch, step)

    def _step(self, batch: Batch, step: int) -> None:
        """Nothing here waits for the device, except torch's SyncBatchNorm and fp16 scaling with Muon or LARS."""
        done, passes = step / self.stepping.steps, self.stepping.passes
        self._seed_dropout(step)
        self.objective.begin_step(done)
        inputs, targets = self.objective.training_samples(batch, self.dtype)
        for number, part in enumerate(zip(inputs.tensor_split(passes), targets.tensor_split(passes), strict=True), 1):
            with self._sharing_gradients(number == passes):
                self._add_gradients(*part)
        for optimizer in set_rates(self._optimizers, self.recipe.rate_factor(step, self.stepping.steps), done):
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()

    def _add_gradients(self, inputs: torch.Tensor, targets: torch.Tensor) -> None:
        with autocast(self.ranks.device, self.dtype):
            loss, correct = self._model(inputs, targets)
        total = loss + self._l1_penalty() if self.recipe.l1_penalty else loss
        # DDP averages over ranks, whose shares of the batch may differ.
        share = len(targets) * self.ranks.count / self.recipe.batch_size
        self._scaler.scale(total * share).backward()
        self.tally.add(loss, correct, targets)

    def _l1_penalty(self) -> torch.Tensor:
        weights = [each for each in self.objective.parameters() if each.ndim > 1 and each.requires_grad]
        return self.recipe.l1_penalty * torch.stack([each.abs().sum() for each in weights]).sum()

    def _sharing_gradients(self, is_last_pass: bool) -> AbstractContextManager[Any]:
        return self._distributed.no_sync() if self._distributed and not is_last_pass else nullcontext()

    def _seed_dropout(self, step: int) -> None:
        """It draws from torch's generator. Seeding that by the step leaves no state to save."""
        device = self.ranks.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(hash((self.stepping.seed, step, self.ranks.rank)) % 2**63)

    def prepare(self, first_step: int) -> None:
        """Compile and search if enough of the run is left for that. The first step does this by itself."""
        mode, self._searches = choose_preparation(self.stepping, self.recipe, first_step)
        if mode != "off":
            self._model = Compiled(self._distributed or self.objective, mode == "graphs", self.ranks.warn_for_itself)
        self._is_prepared = True

    def close(self) -> None:
        """Give back the memory that only steps can use."""
        if isinstance(self._model, Compiled):
            self._model.release_graphs()

    def state(self, step: int, seconds: float) -> Checkpoint:
        optimizers = [optimizer.state_dict() for optimizer in self._optimizers]
        return Checkpoint(step, seconds, self.objective.state_dict(), optimizers, self._scaler.state_dict())

    def restore(self, checkpoint: Checkpoint) -> None:
        self.objective.load_state_dict(checkpoint.objective)
        for optimizer, saved in zip(self._optimizers, checkpoint.optimizers, strict=True):
            optimizer.load_state_dict(saved)
        if checkpoint.scaler:
            self._scaler.load_state_dict(checkpoint.scaler)
