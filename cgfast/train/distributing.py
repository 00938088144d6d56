"""Averaging an objective's gradients over the ranks."""

from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from cgfast.train.objective import Objective
from cgfast.train.ranks import Ranks


def distribute(objective: Objective, ranks: Ranks) -> DistributedDataParallel:
    # Running statistics do not feed back into training, so they are sent only before validation.
    buffers = [name for name, _ in objective.named_buffers()]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(objective, buffers)
    on_gpu = ranks.device.type == "cuda"
    model = DistributedDataParallel(
        objective,
        [ranks.device] if on_gpu else None,
        gradient_as_bucket_view=True,
        find_unused_parameters=objective.skips_parameters,
    )
    if not on_gpu and ranks.count > 2:
        model.register_comm_hook(None, _average_in_rank_order)
    return model


def _average_in_rank_order(_: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """A ring adds three or more ranks in an order that depends on the bucket's layout, and DDP changes that layout
    after a process's first step, so a resumed run would round differently."""
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    gathered = dist.all_gather(parts, bucket.buffer(), async_op=True).get_future()
    return gathered.then(lambda _: sum(parts[1:], parts[0]) / len(parts))
