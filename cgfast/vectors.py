"""Vector arithmetic on integers for Numba kernels, where LLVM would not find it in a loop.

A function under `@vectorised` runs once, while its caller is compiled, and what it does with its `Array` and `Lanes`
arguments becomes the caller's instructions. So its own loops and conditions are unrolled, and cannot depend on data.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

CPU_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
HAS_AVX2 = "+avx2" in CPU_FEATURES
REGISTER_BYTES = 64 if "+avx512bw" in CPU_FEATURES else 32


def _integers(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def keep_rolled(branch: Any) -> None:
    """The loop that `branch` closes. Unrolled, it would run out of registers, or be too long for its few turns."""
    module = branch.module
    option = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(module, (), name=str(len(module.metadata)))
    loop.operands = loop, option  # LLVM knows a loop's options by their naming themselves first
    branch.set_metadata("llvm.loop", loop)


class Lanes:
    """A vector of integers, or a single one. Arithmetic wraps, and `>>` keeps the sign.

    A Python number stands for itself in every lane, and a list of them is repeated to fill the lanes.
    """

    def __init__(self, builder: Any, value: Any) -> None:
        self._builder, self.value = builder, value

    def __len__(self) -> int:
        return self.value.type.count

    @property
    def bits(self) -> int:
        return self.value.type.element.width

    def _new(self, value: Any) -> "Lanes":
        return Lanes(self._builder, value)

    def _operand(self, other: "Operand") -> Any:
        if isinstance(other, Lanes):
            return other.value
        if isinstance(other, int):
            return self.value.type(other)
        return self.value.type(list(other) * (len(self) // len(other)))

    def _call(self, name: str, returns: Any, *values: Any) -> "Lanes":
        kind = ir.FunctionType(returns, [value.type for value in values])
        return self._new(self._builder.call(cgutils.get_or_insert_function(self._builder.module, kind, name), values))

    def __add__(self, other: "Operand") -> "Lanes":
        return self._new(self._builder.add(self.value, self._operand(other)))

    def __sub__(self, other: "Operand") -> "Lanes":
        return self._new(self._builder.sub(self.value, self._operand(other)))

    def __mul__(self, other: "Operand") -> "Lanes":
        return self._new(self._builder.mul(self.value, self._operand(other)))

    def __and__(self, other: "Operand") -> "Lanes":
        return self._new(self._builder.and_(self.value, self._operand(other)))

    def __or__(self, other: "Operand") -> "Lanes":
        return self._new(self._builder.or_(self.value, self._operand(other)))

    def __xor__(self, other: "Operand") -> "Lanes":
        return self._new(self._builder.xor(self.value, self._operand(other)))

    def __rshift__(self, other: "Operand") -> "Lanes":
        return self._new(self._builder.ashr(self.value, self._operand(other)))

    def _where(self, comparison: str, number: int) -> "Lanes":
        flags = self._builder.icmp_signed(comparison, self.value, self._operand(number))
        return self._new(self._builder.zext(self._builder.bitcast(flags, ir.IntType(len(self))), ir.IntType(64)))

    def where_equal(self, number: int) -> "Lanes":
        """A single integer, whose bit i is set when lane i holds `number`."""
        return self._where("==", number)

    def where_negative(self) -> "Lanes":
        return self._where("<", 0)

    def seen_as(self, bits: int) -> "Lanes":
        """The same bytes in lanes of another width."""
        all_bits = self.value.type.width if isinstance(self.value.type, ir.IntType) else len(self) * self.bits
        return self._new(self._builder.bitcast(self.value, _integers(bits, all_bits // bits)))

    def widened(self, signed: bool = False) -> "Lanes":
        extend = self._builder.sext if signed else self._builder.zext
        return self._new(extend(self.value, _integers(2 * self.bits, len(self))))

    def narrowed(self) -> "Lanes":
        """The lower half of each lane."""
        return self._new(self._builder.trunc(self.value, _integers(self.bits // 2, len(self))))

    def _extreme(self, name: str, other: "Operand") -> "Lanes":
        return self._call(f"llvm.{name}.v{len(self)}i{self.bits}", self.value.type, self.value, self._operand(other))

    def clipped(self, least: int, most: int) -> "Lanes":
        return self._extreme("smax", least)._extreme("smin", most)

    def least(self, other: "Lanes") -> "Lanes":
        """Without signs, like `most`."""
        return self._extreme("umin", other)

    def most(self, other: "Lanes") -> "Lanes":
        return self._extreme("umax", other)

    def constant(self, number: int, bits: int, count: int) -> "Lanes":
        """A new vector for the same code."""
        return self._new(_integers(bits, count)(number))

    def spread(self, count: int) -> "Lanes":
        """A single integer in that many lanes."""
        return self.seen_as(self.value.type.width).pick([0] * count)

    def fold(self, step: Callable[["Lanes", "Lanes"], "Lanes"], start: "Lanes") -> "Lanes":
        """A loop that does depend on data: `total = step(i, total)` for each i below this single integer."""
        builder = self._builder
        total = cgutils.alloca_once_value(builder, start.value)
        with cgutils.for_range(builder, self.value) as loop:
            builder.store(step(self._new(loop.index), self._new(builder.load(total))).value, total)
            closing_block = builder.block
        keep_rolled(closing_block.terminator)
        return self._new(builder.load(total))

    def pick(self, lanes: Iterable[int], other: "Lanes | None" = None) -> "Lanes":
        """The lanes with these numbers. Those of `other` are numbered after its own."""
        order = list(lanes)
        second = self if other is None else other
        return self._new(self._builder.shuffle_vector(self.value, second.value, _integers(32, len(order))(order)))

    def shuffled(self, places: "Lanes") -> "Lanes":
        """AVX2's: for each of 32 places, that byte of its own 16, or 0 if it is negative."""
        return self._call("llvm.x86.avx2.pshuf.b", self.value.type, self.value, places.value)

    def joined(self, other: "Lanes") -> "Lanes":
        return self.pick(range(2 * len(self)), other)

    def zipped(self, other: "Lanes") -> tuple["Lanes", "Lanes"]:
        """Lanes of the two in turn: from the lower half of every 16 bytes, and from the upper half.

        x86 keeps each 16 bytes to themselves, here and in `packed`, so one undoes the other's order.
        """
        group = 128 // self.bits
        lower = [lane + side for lane in range(len(self)) if lane % group < group // 2 for side in (0, len(self))]
        return self.pick(lower, other), self.pick((lane + group // 2 for lane in lower), other)

    def packed(self, other: "Lanes") -> "Lanes":
        """The lanes of 16 bytes of each in turn, clipped to half the width: to int16, or to uint8."""
        count, group = len(self), 128 // self.bits
        if HAS_AVX2 and count * self.bits == 256:
            name = "llvm.x86.avx2.packssdw" if self.bits == 32 else "llvm.x86.avx2.packuswb"
            return self._call(name, _integers(self.bits // 2, 2 * count), self.value, other.value)
        limits = (-(2**15), 2**15 - 1) if self.bits == 32 else (0, 255)
        starts = [start + side for start in range(0, count, group) for side in (0, count)]
        return self.pick((start + lane for start in starts for lane in range(group)), other).clipped(*limits).narrowed()

    def pair_products(self, other: "Operand") -> "Lanes":
        """For each two neighbouring int16, the int32 sum of their products with those of `other`."""
        count, factors = len(self), self._new(self._operand(other))
        if HAS_AVX2 and count == 16:
            return self._call("llvm.x86.avx2.pmadd.wd", _integers(32, 8), self.value, factors.value)
        if REGISTER_BYTES == 64 and count == 32:
            return self._call("llvm.x86.avx512.pmaddw.d.512", _integers(32, 16), self.value, factors.value)
        products = self.widened(signed=True) * factors.widened(signed=True)
        return products.pick(range(0, count, 2)) + products.pick(range(1, count, 2))

    def high_products(self, other: "Operand") -> "Lanes":
        """The upper half of each signed product."""
        factors = self._new(self._operand(other))
        return (self.widened(signed=True) * factors.widened(signed=True) >> self.bits).narrowed()


type Operand = Lanes | int | Sequence[int]


class Array:
    """A contiguous array, as one row of items. Under NUMBA_BOUNDSCHECK=1 both ends of each access are checked."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder = context, builder
        self._array, self._bits = context.make_array(kind)(context, builder, value), kind.dtype.bitwidth

    def _address(self, at: Lanes | int, count: int) -> Any:
        builder = self._builder
        first = at.value if isinstance(at, Lanes) else cgutils.intp_t(at)
        if config.BOUNDSCHECK:
            for index in (first, builder.add(first, cgutils.intp_t(count - 1))):
                with builder.if_then(builder.icmp_unsigned(">=", index, self._array.nitems)):
                    self._context.call_conv.return_user_exc(builder, IndexError, ("a vector is out of bounds",))
        return builder.bitcast(builder.gep(self._array.data, [first]), _integers(self._bits, count).as_pointer())

    def load(self, at: Lanes | int, count: int) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._address(at, count), align=1))

    def item(self, at: Lanes | int) -> Lanes:
        """A single integer."""
        return Lanes(self._builder, self._builder.extract_element(self.load(at, 1).value, cgutils.int32_t(0)))

    def store(self, at: Lanes | int, lanes: Lanes) -> None:
        items = lanes.seen_as(self._bits)
        self._builder.store(items.value, self._address(at, len(items)), align=1)


def vectorised(function: Callable[..., Lanes | None]) -> Any:
    """For kernels to call with arrays and integers. It may return 64 bits, which they get as a uint64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            Array(context, builder, kind, value) if isinstance(kind, types.Array) else Lanes(builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = function(*arguments)
        return cgutils.intp_t(0) if result is None else builder.bitcast(result.value, ir.IntType(64))

    @wraps(function)
    def choose_types(_: Any, *kinds: Any) -> Any:
        return types.uint64(*(kind if isinstance(kind, types.Array) else types.intp for kind in kinds)), generate

    # Numba matches a call to the parameters after the first.
    first = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)
    vars(choose_types)["__signature__"] = inspect.Signature([first, *inspect.signature(function).parameters.values()])
    return intrinsic(choose_types)
