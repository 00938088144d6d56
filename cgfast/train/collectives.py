"""Exchanges between ranks that gradients flow through. In one process they do nothing."""

from typing import Any

import torch
import torch.distributed as dist


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor) -> torch.Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return _Sum.forward(context, gradient)


def rank_and_count() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def sum_over_ranks(values: torch.Tensor) -> torch.Tensor:
    # Never compiled: a collective inside a CUDA graph makes the end of the process group hang.
    return torch.compiler.disable(_Sum.apply)(values) if dist.is_initialized() else values


def gather(rows: torch.Tensor) -> torch.Tensor:
    """Every rank's rows, in rank order. All ranks must have as many."""
    rank, count = rank_and_count()
    if count == 1:
        return rows
    if rows.requires_grad:
        return sum_over_ranks(torch.cat([rows if each == rank else torch.zeros_like(rows) for each in range(count)]))
    parts = [rows.new_empty(rows.shape) for _ in range(count)]
    dist.all_gather(parts, rows.contiguous())
    return torch.cat(parts)
