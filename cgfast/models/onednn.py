"""oneDNN's convolution with its addition and ReLU. These are private operators of torch, which any release may drop
or change, so ask `works` before calling the rest."""

import platform
from functools import cache

import torch
from torch.nn import functional

from cgfast.log import log

TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 0.02}  # as shares of the largest value


class Packed:
    """A convolution whose weight is in the order that oneDNN prefers for maps like these."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, stride: int, maps: torch.Tensor) -> None:
        _, inputs, kernel, _ = weight.shape
        padding, strides, dilation, groups = [kernel // 2] * 2, [stride] * 2, [1, 1], maps.shape[1] // inputs
        layout = padding, strides, dilation, groups
        self._operands = torch.ops.mkldnn._reorder_convolution_weight(weight, *layout, maps.shape), bias, *layout

    def __call__(self, maps: torch.Tensor, relu: bool, onto: torch.Tensor | None = None) -> torch.Tensor:
        """With `onto`, the result is added to that, in place, before the ReLU."""
        ops, activation = torch.ops.mkldnn, "relu" if relu else "none"
        if onto is None:
            return ops._convolution_pointwise(maps, *self._operands, activation, [], None)
        return ops._convolution_pointwise_.binary(onto, maps, *self._operands, "add", None, activation, [], None)


@cache
def works(dtype: torch.dtype) -> bool:
    """Whether this torch has the operators, and they give what its public functions give."""
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return False
    try:
        _check(dtype, kernel=3, stride=2, groups=2, has_bias=True, relu=True, adds=False)
        _check(dtype, kernel=1, stride=1, groups=2, has_bias=False, relu=False, adds=False)
        _check(dtype, kernel=1, stride=1, groups=1, has_bias=True, relu=True, adds=True)
    except Exception as error:  # a changed operator may raise anything
        reason = str(error).partition("\n")[0]
        log.warning(f"torch {torch.__version__}'s fused convolutions are unusable, so scoring is slower ({reason})")
        return False
    return True


def _check(dtype: torch.dtype, kernel: int, stride: int, groups: int, has_bias: bool, relu: bool, adds: bool) -> None:
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator).to(dtype)

    maps = draw(1, 5, 6, 8).permute(0, 3, 1, 2)
    weight, bias = draw(8, 8 // groups, kernel, kernel), draw(8) if has_bias else None
    onto = draw(1, 5, 6, 8).permute(0, 3, 1, 2) if adds else None

    exact_bias = None if bias is None else bias.double()
    expected = functional.conv2d(maps.double(), weight.double(), exact_bias, stride, kernel // 2, groups=groups)
    if onto is not None:
        expected += onto
    if relu:
        expected.relu_()

    found = Packed(weight, bias, stride, maps)(maps, relu, onto)
    same_form = found.shape == expected.shape and found.is_contiguous(memory_format=torch.channels_last)
    if not (same_form and (found - expected).abs().max() <= TOLERANCES[dtype] * expected.abs().max()):
        raise ValueError("their results differ from conv2d's")
