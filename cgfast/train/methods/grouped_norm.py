"""BatchNorm that treats one batch as several, so that MoCo's teacher takes all its groups in one pass."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cgfast.kernel_launch import triton_works


class BatchNormByGroups(TorchFunctionMode):
    """Inside this context, every BatchNorm normalises each of `tensor_split(groups)` by that part's own statistics.

    Running statistics follow the first group, as they would follow the first of several GPUs. This stands in for the
    function and not the layers, of which timm has many kinds. No gradient passes through it.
    """

    def __init__(self, groups: int) -> None:
        super().__init__()
        self._groups = groups

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (self._batch_norm if function is functional.batch_norm else function)(*args, **kwargs or {})

    def _batch_norm(self, values: torch.Tensor, *running: Any, **options: Any) -> torch.Tensor:
        """torch passes on the running mean and variance by position, and all the rest by name."""
        if not options["training"]:
            return functional.batch_norm(values, *running, **options)
        if values.is_cuda and triton_works():
            from cgfast.train.methods.grouped_norm_triton import normalise_groups

            del options["training"]
            return normalise_groups(values, self._groups, *running, **options)
        first, *others = values.tensor_split(self._groups)
        parts = [functional.batch_norm(part, None, None, **options) for part in others]
        return torch.cat([functional.batch_norm(first, *running, **options), *parts])
