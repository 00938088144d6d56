"""BatchNorm that treats one batch as several, so that MoCo's teacher takes all its groups in one pass."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cgfast.kernel_launch import triton_works


class BatchNormByGroups(TorchFunctionMode):
    """Inside this context, every BatchNorm normalises each of `tensor_split(groups)` by that part's own statistics.

    It stands in for the function and not the layers, of which timm has many kinds. No gradient passes through it.
    """

    def __init__(self, groups: int) -> None:
        super().__init__()
        self._groups = groups

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (self._batch_norm if function is functional.batch_norm else function)(*args, **kwargs or {})

    def _batch_norm(
        self,
        values: torch.Tensor,
        *_: torch.Tensor | None,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
        eps: float,
        **__: Any,
    ) -> torch.Tensor:
        if values.is_cuda and triton_works():
            from cgfast.train.methods.grouped_norm_triton import normalise_groups

            return normalise_groups(values, weight, bias, eps, self._groups)
        parts = values.tensor_split(self._groups)
        return torch.cat([torch.batch_norm(part, weight, bias, None, None, True, 0.0, eps, False) for part in parts])
