"""What the Triton kernels of all layers share. Importing this needs no Triton."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

import torch

from cgfast.log import log


@cache
def triton_works() -> bool:
    try:
        import_module("triton").runtime.driver.active.get_current_target()  # builds Triton's launcher
    except Exception as error:  # not installed, no C compiler, no Python headers: each fails in its own way
        reason = str(error).strip()[:200]
        log.warning(f"Triton does not work here ({reason}); going on with Kornia and torch, more slowly")
        return False
    return True


def on_device_of(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, wherever the tensors are. Its interpreter takes CPU tensors."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()
