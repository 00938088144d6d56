"""One training step, the state that it changes, and the validation of that state."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from cgfast.loading.loader import Batch
from cgfast.models.precision import autocast, choose_dtype
from cgfast.runs.config import Config
from cgfast.train.compiling import Compiled, choose_preparation, searching_cudnn
from cgfast.train.objectives import Objective
from cgfast.train.optimizers import make_optimizers
from cgfast.train.ranks import Ranks, average_in_rank_order
from cgfast.train.recipes import Recipe
from cgfast.train.sync_bn import synchronise_batch_norm
from cgfast.train.tally import Tally

# Below this, a ResNet's last strided convolution gets a 1x1 map, for which oneDNN's bf16 weight gradient is garbage.
MIN_CPU_BF16_SIDE = 18


class Stepper:
    def __init__(self, objective: Objective, recipe: Recipe, config: Config, ranks: Ranks, steps: int) -> None:
        self.objective, self.recipe, self.ranks, self.steps = objective, recipe, ranks, steps
        self.stop = config.last_step(steps)
        self._config, self._passes = config, config.accumulate
        self.dtype = choose_dtype(config.precision, ranks.device)
        if (
            ranks.device.type == "cpu"
            and (recipe.start_size or recipe.size) * objective.input_share < MIN_CPU_BF16_SIDE
        ):
            self.dtype = torch.float32
        if config.sync_bn and ranks.count > 1:
            synchronise_batch_norm(objective, ranks.device)
        objective.to(ranks.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._distributed = _distribute(objective, ranks)
        self._model: Callable[..., tuple[torch.Tensor, torch.Tensor]] = self._distributed or objective
        self._prepared = self._searches = False
        self._optimizers = make_optimizers(objective, recipe, self.dtype)
        self._scaler = torch.GradScaler(ranks.device.type, enabled=self.dtype == torch.float16)
        self.tally = Tally(objective.classes, ranks)

    def __call__(self, batch: Batch, step: int) -> None:
        """Nothing here waits for the device, except torch's SyncBatchNorm and fp16 scaling with Muon or LARS."""
        if not self._prepared:
            self.prepare(step)
        with searching_cudnn() if self._searches else nullcontext():
            self._step(batch, step)

    def prepare(self, first_step: int) -> None:
        """Compile and search if enough of the run is left for that. The first step does this by itself."""
        pixels = self.recipe.pixels(self.stop - first_step)
        mode, self._searches = choose_preparation(self._config, self.ranks, pixels)
        if mode != "off":
            self._model = Compiled(self._distributed or self.objective, mode == "graphs", self.ranks.say_for_itself)
        self._prepared = True

    def _step(self, batch: Batch, step: int) -> None:
        active = self._begin(step)
        inputs, targets = self.objective.samples(batch, self.dtype)
        parts = list(zip(inputs.tensor_split(self._passes), targets.tensor_split(self._passes), strict=True))
        for number, (inputs, targets) in enumerate(parts, 1):
            with self._distributed.no_sync() if self._distributed and number < len(parts) else nullcontext():
                with autocast(self.ranks.device, self.dtype):
                    loss, correct = self._model(inputs, targets)
                total = loss + self._penalty() if self.recipe.l1_penalty else loss
                # DDP averages over ranks, whose shares of the batch may differ.
                self._scaler.scale(total * (len(targets) * self.ranks.count / self.recipe.batch_size)).backward()
            self.tally.add(loss, correct, targets)
        for optimizer in active:
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()

    def _penalty(self) -> torch.Tensor:
        weights = [each for each in self.objective.parameters() if each.ndim > 1 and each.requires_grad]
        return self.recipe.l1_penalty * torch.stack([each.abs().sum() for each in weights]).sum()

    def _begin(self, step: int) -> list[torch.optim.Optimizer]:
        """Set the rates, and return the optimisers that act at this step."""
        factor, done = self.recipe.rate_factor(step, self.steps), step / self.steps
        self.objective.begin_step(done)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * factor
        # Dropout draws from torch's generator. Seeding it by the step leaves no state to save.
        device = self.ranks.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(hash((self._config.seed, step, self.ranks.rank)) % 2**63)
        spans = [optimizer.param_groups[0]["span"] for optimizer in self._optimizers]
        return [each for each, (start, stop) in zip(self._optimizers, spans, strict=True) if start <= done < stop]

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> dict[str, Any]:
        """The `val_` scores over all ranks' batches. A loss that is not finite is left out."""
        objective = self.objective
        for buffer in objective.buffers() if self.ranks.count > 1 else ():
            dist.broadcast(buffer, 0)  # score the model that is saved, which has rank 0's statistics
        tally = Tally(objective.classes, self.ranks)
        objective.eval()
        for batch in batches:
            for inputs, targets in objective.validation_samples(batch, self.dtype) if len(batch.seeds) else ():
                with autocast(self.ranks.device, self.dtype):
                    loss, correct = objective(inputs, targets)
                tally.add(loss, correct, targets)
        objective.train()
        results = tally.collect("val_")
        if not math.isfinite(results["val_loss"]):
            del results["val_loss"]
        return results

    def state(self) -> dict[str, Any]:
        return {
            "objective": self.objective.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["objective"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def _distribute(objective: Objective, ranks: Ranks) -> DistributedDataParallel | None:
    if ranks.count == 1:
        return None
    # Running statistics do not feed back into training, so they are sent only before validation.
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
        objective, list(dict(objective.named_buffers()))
    )
    on_gpu = ranks.device.type == "cuda"
    model = DistributedDataParallel(
        objective,
        [ranks.device] if on_gpu else None,
        gradient_as_bucket_view=True,
        find_unused_parameters=objective.skips_parameters,
    )
    if not on_gpu and ranks.count > 2:
        model.register_comm_hook(None, average_in_rank_order)
    return model
