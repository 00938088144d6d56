"""The GPU memory that a step takes, worked out from passes over a few samples on whatever device there is."""

from typing import NamedTuple

import torch

from cgfast.loading.loader import Batch
from cgfast.models.memory import PASS_ACTIVATIONS, largest_activation_bytes
from cgfast.models.precision import autocast
from cgfast.train.objective import Objective
from cgfast.train.recipes import ADAPTIVE, Recipe

FEW, MORE = 2, 4  # samples; what a pass takes is linear in their number
BACKWARD_ACTIVATIONS = 2  # gradients of the largest activation that exist at once, beside what the pass has kept


class _Pass(NamedTuple):
    kept_bytes: int
    """For the backward pass."""
    largest_bytes: int
    input_bytes: int


def _measure(objective: Objective, batch: Batch, rows: int, dtype: torch.dtype) -> _Pass:
    chosen = torch.arange(rows, device=batch.images.device) % len(batch.images)
    few = Batch(*(part[chosen] for part in batch))
    inputs, targets = objective.training_samples(few, dtype)
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: torch.Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, torch.as_tensor), autocast(inputs.device, dtype):
        largest_bytes = largest_activation_bytes(objective, lambda: objective(inputs, targets))
    for counted_apart in (*objective.parameters(), inputs):
        kept.pop(counted_apart.untyped_storage().data_ptr(), None)
    kept_bytes = sum(storage.nbytes() for storage in kept.values())
    kept.clear()
    return _Pass(kept_bytes, largest_bytes, few.images.nbytes + inputs.nbytes)


def step_bytes(objective: Objective, recipe: Recipe, batch: Batch, passes: int, dtype: torch.dtype) -> int:
    """The peak of one rank's tensors in an uncompiled step on `batch`, without CUDA's context or cuDNN's workspace."""
    objective.begin_step(1.0)  # by then, everything that ever learns does
    few, more = (_measure(objective, batch, samples * recipe.views, dtype) for samples in (FEW, MORE))

    def scaled_to(samples: int) -> _Pass:
        return _Pass(*(a + (b - a) * (samples - FEW) // (MORE - FEW) for a, b in zip(few, more, strict=True)))

    samples = len(batch.images) // recipe.views
    one_pass = scaled_to(-(-samples // passes))
    activations = max(
        one_pass.kept_bytes + BACKWARD_ACTIVATIONS * one_pass.largest_bytes, PASS_ACTIVATIONS * one_pass.largest_bytes
    )
    weights = sum(each.nbytes for each in (*objective.parameters(), *objective.buffers()))
    learned = sum(each.nbytes for each in objective.parameters() if each.requires_grad)
    gradients_and_moments = learned * (3 if recipe.optimizer in ADAPTIVE else 2)
    return weights + gradients_and_moments + scaled_to(samples).input_bytes + activations
