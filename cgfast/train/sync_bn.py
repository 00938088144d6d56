"""BatchNorm over all ranks. torch's own runs only on GPUs, so the CPU has a plain one here."""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor) -> torch.Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return SumOverRanks.forward(context, gradient)


class _CpuSyncBatchNorm(nn.SyncBatchNorm):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().forward(values)
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        last = values.float().movedim(1, -1)
        rows = last.reshape(-1, self.num_features)
        sums: Any = SumOverRanks.apply(torch.cat([rows.sum(0), rows.new_tensor([len(rows)])]))
        mean, count = sums[:-1] / sums[-1].detach(), sums[-1].detach()
        variance = SumOverRanks.apply((rows - mean).square().sum(0)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum or 0.1)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum or 0.1)
            self.num_batches_tracked += 1
        out = (last - mean) * (variance + self.eps).rsqrt()
        return (out * self.weight + self.bias if self.affine else out).movedim(-1, 1).to(values.dtype)


def synchronise_batch_norm(module: nn.Module, device: torch.device) -> None:
    nn.SyncBatchNorm.convert_sync_batchnorm(module)
    for layer in module.modules() if device.type == "cpu" else ():
        if isinstance(layer, nn.SyncBatchNorm):
            layer.__class__ = _CpuSyncBatchNorm
