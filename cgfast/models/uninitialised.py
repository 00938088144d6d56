"""Building a model whose weights are about to be loaded, without drawing random ones and without copying."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

# What torch's and timm's initialisers come down to.
_INITIALISERS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_", "mul_", "add_", "clamp_"}


class Uninitialised(TorchFunctionMode):
    """Within it, parameters keep their untouched memory, and `load_state_dict` makes them share the loaded tensors.

    The meta device would also skip the buffers that a model computes for itself and never saves.
    """

    def __init__(self) -> None:
        self.loaded: set[torch.Tensor] = set()
        """The parameters and buffers that were given values."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        target: Any = args[0] if args else kwargs.get("tensor")
        is_parameter = isinstance(target, nn.Parameter)
        if is_parameter and name in _INITIALISERS:
            return target
        if name == "copy_":
            self.loaded.add(target)
            if is_parameter and target.shape == args[1].shape:
                target.data = args[1].detach().to(target.device, target.dtype).contiguous()
                return target
        return func(*args, **kwargs)
