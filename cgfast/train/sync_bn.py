"""BatchNorm over all ranks. torch's own runs only on GPUs, so the CPU has a plain one here."""

import torch
from torch import nn

from cgfast.train.collectives import sum_over_ranks


class _CpuSyncBatchNorm(nn.modules.batchnorm._BatchNorm):
    def _check_input_dim(self, values: torch.Tensor) -> None:
        """Any number of dimensions will do."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().forward(values)
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        last = values.float().movedim(1, -1)
        rows = last.reshape(-1, self.num_features)
        sums = sum_over_ranks(torch.cat([rows.sum(0), rows.new_tensor([len(rows)])]))
        mean, count = sums[:-1] / sums[-1].detach(), sums[-1].detach()
        variance = sum_over_ranks((rows - mean).square().sum(0)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum or 0.1)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum or 0.1)
            self.num_batches_tracked += 1
        out = (last - mean) * (variance + self.eps).rsqrt()
        return (out * self.weight + self.bias if self.affine else out).movedim(-1, 1).to(values.dtype)


def _run_children(layer: nn.Module, _: object, values: torch.Tensor) -> torch.Tensor:
    """timm often keeps the activation inside the BatchNorm, where torch's converter copies it and never calls it."""
    for child in layer.children():
        values = child(values)
    return values


def synchronise_batch_norm(objective: nn.Module, device: torch.device) -> None:
    """A child called "teacher" keeps its own: MoCo relies on its statistics differing from the student's."""
    for name, child in list(objective.named_children()):
        if name != "teacher":
            setattr(objective, name, nn.SyncBatchNorm.convert_sync_batchnorm(child))
    for layer in [each for each in objective.modules() if isinstance(each, nn.SyncBatchNorm)]:
        if list(layer.children()):
            layer.register_forward_hook(_run_children)
        if device.type == "cpu":
            layer.__class__ = _CpuSyncBatchNorm  # type: ignore[assignment]
