"""Which floating-point type a device computes fastest in."""

from contextlib import suppress

import torch

from cgfast.errors import CgfastError, check_choice

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """For "auto": bfloat16 where the hardware has it (emulated, it is slower than float32), float16 on older GPUs."""
    check_choice("precision", precision, ("auto", *DTYPES))
    if precision == "fp16" and device.type != "cuda":
        raise CgfastError('`precision="fp16"` is for GPUs; use auto, bf16 or fp32')
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major >= 7 else torch.float32
    return torch.bfloat16 if device.type == "cpu" and _cpu_has_bfloat16() else torch.float32


def _cpu_has_bfloat16() -> bool:
    """Older torches tell only by a private function. Where neither way answers, float32 is slower but right."""
    with suppress(AttributeError, TypeError, KeyError):
        return torch.cpu.get_capabilities()["avx512_bf16"] is True
    with suppress(AttributeError, TypeError):
        return torch.cpu._is_avx512_bf16_supported() is True
    return False


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled)
