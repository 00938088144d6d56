"""One training step, and the state that it changes."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from cgfast.errors import CgfastError
from cgfast.loading.loader import Batch
from cgfast.models.precision import autocast, choose_dtype
from cgfast.runs.config import Config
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
        self._seed, self._passes = config.seed, config.accumulate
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
        self._model = _compile(self._distributed or objective, config, ranks)
        self._optimizers = make_optimizers(objective, recipe, self.dtype)
        self._scaler = torch.GradScaler(ranks.device.type, enabled=self.dtype == torch.float16)
        self.tally = Tally(objective.classes, ranks)

    def __call__(self, batch: Batch, step: int) -> None:
        """Nothing here waits for the device, except torch's SyncBatchNorm and fp16 scaling with Muon or LARS."""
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
        generator.manual_seed(hash((self._seed, step, self.ranks.rank)) % 2**63)
        spans = [optimizer.param_groups[0]["span"] for optimizer in self._optimizers]
        return [each for each, (start, stop) in zip(self._optimizers, spans, strict=True) if start <= done < stop]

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


def _compile(model: nn.Module, config: Config, ranks: Ranks) -> Any:
    if config.compile == "graphs" and (config.accumulate > 1 or ranks.device.type != "cuda"):
        raise CgfastError("--compile graphs needs CUDA and does not go with --accumulate; use --compile on")
    pays = ranks.device.type == "cuda" and not (config.sync_bn and ranks.count > 1)  # each such layer breaks the graph
    if config.compile == "off" or (config.compile == "auto" and not pays):
        return model
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.zeros(2, device=ranks.device))
    except Exception as error:  # no compiler, no Triton, too old a card: each fails in its own way
        ranks.say(f"torch.compile does not work here ({str(error).strip().splitlines()[0]}); going on without it")
        return model
    torch._dynamo.config.suppress_errors = True  # a later failure is logged, and that part runs uncompiled
    torch._functorch.config.backward_pass_autocast = "off"  # or the float32 heads and losses get half gradients
    return torch.compile(model, dynamic=False, mode="reduce-overhead" if config.compile == "graphs" else None)
