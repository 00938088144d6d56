"""Nesterov momentum whose update is orthogonalised (Jordan 2024). torch's own Muon takes no convolutions.

All layers share flat buffers and a few batched products, so the number of launches does not grow with theirs.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import nn
from torch.nn import functional

GPU_ROWS = 128  # on a GPU, matrices are padded to a multiple of this many rows, so that a few batches hold them all


def orthogonalise(matrices: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Three Newton-Schulz steps, which push every singular value towards 1. Rows and columns of zeros stay so."""
    x = (matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)).to(dtype)
    for _ in range(3):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def _batches(matrices: list[torch.Tensor], filler: int) -> list[torch.Tensor]:
    """Stack the matrices, the tall ones turned. A CPU gains nothing from padding, so it gets a stack a shape."""
    groups = defaultdict(list)
    for matrix in matrices:
        wide = matrix.T if len(matrix) > matrix.shape[1] else matrix
        groups[wide.shape if wide.is_cpu else -(-len(wide) // GPU_ROWS)].append(wide)
    batches = []
    for group in groups.values():
        rows, columns = (max(matrix.shape[axis] for matrix in group) for axis in (0, 1))
        padded = [
            functional.pad(each, (0, columns - each.shape[1], 0, rows - len(each)), value=filler) for each in group
        ]
        batches.append(torch.stack(padded))
    return batches


class Muon(torch.optim.Optimizer):
    """For the weights of convolutions, which must be on their device already. `dtype` is that of the products."""

    def __init__(self, weights: list[nn.Parameter], rate: float, dtype: torch.dtype, momentum: float = 0.9) -> None:
        super().__init__(weights, {"lr": rate})
        self._beta, self._dtype = momentum, dtype
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        self._by_shape = list(by_shape.values())
        self._weights: list[Any] = [weight for alike in self._by_shape for weight in alike]

        count, device = sum(weight.numel() for weight in weights), weights[0].device
        self._momentum = torch.zeros(count, device=device)
        self._flat = torch.zeros(count + 1, device=device)  # the last stays zero, and pads the batches
        self._updates = [update for stack in self._stacks(self._flat[:-1]) for update in stack]
        self._link_state()

        places = torch.arange(count, dtype=torch.int32, device=device)
        self._gathers = _batches([each.flatten(1) for stack in self._stacks(places) for each in stack], filler=count)
        self._gather_back = torch.cat([each.flatten() for each in self._gathers]).argsort()[:count].int()

    def _stacks(self, flat: torch.Tensor) -> list[torch.Tensor]:
        """A flat buffer as a stack of weights for each shape. It holds them channels last, as training does."""
        stacks = []
        parts = flat.split([len(alike) * alike[0].numel() for alike in self._by_shape])
        for part, alike in zip(parts, self._by_shape, strict=True):
            outputs, inputs, height, width = alike[0].shape
            stacks.append(part.view(-1, outputs, height, width, inputs).movedim(-1, 2))
        return stacks

    def _link_state(self) -> None:
        """A checkpoint has the momentum of each shape under the first weight of that shape."""
        for stack, alike in zip(self._stacks(self._momentum), self._by_shape, strict=True):
            state = self.state[alike[0]]
            state["momentum"] = stack.copy_(state["momentum"]) if state else stack

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._link_state()

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        flat = self._flat[:-1]
        torch.cat([weight.grad.movedim(1, -1).flatten() for weight in self._weights], out=flat)
        self._momentum.lerp_(flat, 1 - self._beta)
        flat.lerp_(self._momentum, self._beta)
        batches = [self._flat.index_select(0, places.flatten()).view_as(places) for places in self._gathers]
        results = torch.cat([orthogonalise(batch, self._dtype).flatten() for batch in batches])
        flat.copy_(results.index_select(0, self._gather_back))
        torch._foreach_add_(self._weights, self._updates, alpha=-self.param_groups[0]["lr"])
