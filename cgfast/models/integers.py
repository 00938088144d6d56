"""Linear layers in 16-bit integers, of which an x86 core multiplies twice as many a cycle as of float32.

Each row of the inputs and of the weights is scaled to a Euclidean length of LENGTH and rounded. So every value fits 16
bits and, by Cauchy and Schwarz, every sum of products fits 32. A result is right to about four digits.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32
from torch import nn
from torch.nn import functional

from cgfast.kernels import cached
from cgfast.models.class_tokens import is_plain_vit
from cgfast.models.network import Network
from cgfast.vectors import HAS_AVX2, REGISTER_BYTES, Lanes, keep_rolled

LENGTH = 32_000
ARE_FASTER = HAS_AVX2
LANES = REGISTER_BYTES // 4
# A tile's sums stay in twelve registers.
TILE_ROWS, TILE_VECTORS = 6, 2
TILE_COLUMNS = TILE_VECTORS * LANES
CACHED_BYTES = 300_000  # of inputs, which stay in a core's second cache while all the weights pass by

_I32, _F32 = ir.IntType(32), ir.FloatType()
_SUMS, _FLOATS = ir.VectorType(_I32, LANES), ir.VectorType(_F32, LANES)


def _spread(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _I32(0))
    return builder.shuffle_vector(vector, vector, _SUMS(None))


def _multiply_pairs(builder: Any, first: Any, second: Any) -> Any:
    """Each lane holds two 16-bit values, and gets the sum of their products."""
    return Lanes(builder, first).seen_as(16).pair_products(Lanes(builder, second).seen_as(16)).value


@intrinsic
def _tile(_: Any, inputs: Any, scales: Any, weights: Any, affine: Any, out: Any, row: Any, panel: Any) -> Any:
    """TILE_ROWS rows of `out` from `row` on, in the columns of one panel of the weights."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        inputs, scales, weights, affine, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:5], args[:5], strict=True)
        )
        (first_row, panel), number = args[5:], cgutils.intp_t
        pairs, columns = builder.extract_value(inputs.shape, 1), builder.extract_value(out.shape, 1)
        rows = [builder.add(first_row, number(row)) for row in range(TILE_ROWS)]

        def at(array: Any, line: Any, line_length: Any, place: Any, kind: Any) -> Any:
            pointer = builder.gep(array.data, [builder.add(builder.mul(line, line_length), place)])
            return builder.bitcast(pointer, kind.as_pointer())

        sums = [[cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(TILE_VECTORS)] for _ in rows]
        with cgutils.for_range(builder, pairs) as loop:
            line = builder.add(builder.mul(panel, pairs), loop.index)
            vectors = [
                builder.load(at(weights, line, number(TILE_COLUMNS), number(vector * LANES), _SUMS), align=4)
                for vector in range(TILE_VECTORS)
            ]
            for row, totals in zip(rows, sums, strict=True):
                pair = _spread(builder, builder.load(at(inputs, row, pairs, loop.index, _I32)))
                for vector, total in zip(vectors, totals, strict=True):
                    builder.store(builder.add(builder.load(total), _multiply_pairs(builder, pair, vector)), total)
            body = builder.block
        keep_rolled(body.terminator)

        for vector in range(TILE_VECTORS):
            column = builder.add(builder.mul(panel, number(TILE_COLUMNS)), number(vector * LANES))
            factor, bias = (builder.load(at(affine, number(n), columns, column, _FLOATS), align=4) for n in (0, 1))
            for row, totals in zip(rows, sums, strict=True):
                scale = builder.fmul(_spread(builder, builder.load(builder.gep(scales.data, [row]))), factor)
                value = builder.fadd(builder.fmul(builder.sitofp(builder.load(totals[vector]), _FLOATS), scale), bias)
                builder.store(value, at(out, row, columns, column, _FLOATS), align=4)

    return types.void(inputs, scales, weights, affine, out, types.intp, types.intp), generate


@njit(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _round(values: np.ndarray, integers: np.ndarray) -> float:
    """Returns what the integers must be multiplied by: not finite, if a value is not."""
    squares = f32(0)
    for i in range(len(values)):
        squares += values[i] * values[i]
    scale = np.sqrt(squares + f32(1e-30)) / f32(LENGTH)
    inverse = f32(1) / scale
    for i in range(len(values)):
        integers[i] = np.int32(np.rint(values[i] * inverse))
    return scale


@cached
def _pack(weight: np.ndarray, panels: np.ndarray, scales: np.ndarray) -> None:
    integers = np.empty(weight.shape[1], np.int16)
    pairs = integers.view(np.int32)
    for column in range(len(weight)):
        scales[column] = _round(weight[column], integers)
        for pair in range(len(pairs)):
            panels[column // TILE_COLUMNS, pair, column % TILE_COLUMNS] = pairs[pair]


@cached
def _multiply(values: np.ndarray, panels: np.ndarray, affine: np.ndarray, out: np.ndarray) -> None:
    """`out` has whole tiles, and so perhaps more rows than `values`."""
    count, width = values.shape
    block = max(1, CACHED_BYTES // (2 * width * TILE_ROWS)) * TILE_ROWS
    integers, scales = np.zeros((block, width), np.int16), np.zeros(block, f32)
    pairs = integers.view(np.int32)
    for start in range(0, count, block):
        rows, own = min(block, count - start), out[start:]
        for row in range(rows):
            scales[row] = _round(values[start + row], integers[row])
        for panel in range(len(panels)):
            for row in range(0, rows, TILE_ROWS):
                _tile(pairs, scales, panels, affine, own, row, panel)


class IntegerLinear(nn.Module):
    """A frozen `nn.Linear` on one core."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        columns, self._width = linear.weight.shape
        shape = columns // TILE_COLUMNS, self._width // 2, TILE_COLUMNS
        self._panels = torch.empty(shape, dtype=torch.int32).numpy()  # torch's memory starts on a cache line
        self._affine = np.zeros((2, columns), f32)
        _pack(linear.weight.detach().contiguous().numpy(), self._panels, self._affine[0])
        if linear.bias is not None:
            self._affine[1] = linear.bias.detach().numpy()

    @staticmethod
    def can_replace(module: nn.Module) -> bool:
        return type(module) is nn.Linear and module.out_features % TILE_COLUMNS == 0 and module.in_features % 2 == 0

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        values = inputs.reshape(-1, self._width).contiguous()
        out = torch.empty(-(-len(values) // TILE_ROWS) * TILE_ROWS, self._affine.shape[1], dtype=torch.float32)
        _multiply(values.numpy(), self._panels, self._affine, out.numpy())
        return out[: len(values)].unflatten(0, inputs.shape[:-1])


class _QuickGelu(nn.Module):
    """x * sigmoid(1.702 x), which timm computes with three new arrays."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return functional.silu(values.mul_(1.702), inplace=True).mul_(1 / 1.702)


def use_integers(network: Network) -> None:
    """In the blocks of a plain ViT, where the processor gains by it. The network can then only be run, on a CPU."""
    vit: Any = network.backbone
    if not (ARE_FASTER and is_plain_vit(vit)):
        return
    from timm.layers.activations import QuickGELU

    for parent in list(vit.blocks[: max(network.blocks, default=None)].modules()):
        for name, child in list(parent.named_children()):
            if IntegerLinear.can_replace(child):
                setattr(parent, name, IntegerLinear(child))
            elif type(child) is QuickGELU:
                setattr(parent, name, _QuickGelu())
