"""An objective's loss and accuracy on images that it does not train on."""

import math
from collections.abc import Iterable

import torch
import torch.distributed as dist

from cgfast.loading.loader import Batch
from cgfast.models.precision import autocast
from cgfast.runs.metrics import Metrics
from cgfast.train.objective import Objective
from cgfast.train.plan import Stepping
from cgfast.train.tally import Tally


@torch.no_grad()
def validate(objective: Objective, batches: Iterable[Batch], stepping: Stepping, step: int) -> Metrics:
    """Over all ranks' batches. A loss that is not finite is left out."""
    ranks, dtype = stepping.ranks, stepping.dtype
    if ranks.count > 1:
        for buffer in objective.buffers():
            dist.broadcast(buffer, 0)  # score the model that is saved, which has rank 0's statistics
    tally = Tally(objective.classes, ranks)
    objective.eval()
    for batch in batches:
        if not len(batch.seeds):  # the last one can leave a rank idle
            continue
        for inputs, targets in objective.validation_samples(batch, dtype):
            with autocast(ranks.device, dtype):
                loss, correct = objective(inputs, targets)
            tally.add(loss, correct, targets)
    objective.train()

    means = tally.collect()
    row = Metrics(step=step, val_accuracy=means.accuracy)
    if math.isfinite(means.loss):
        row["val_loss"] = means.loss
    if means.accuracy_by_class:
        row["val_accuracy_by_class"] = means.accuracy_by_class
    return row
