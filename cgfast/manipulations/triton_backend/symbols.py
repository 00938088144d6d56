"""Arrays whose operators write Triton code for one sample, in place of computing for a batch.

What they cannot write raises TypeError or AttributeError, as an operator or method that is missing does.
"""

from collections.abc import Callable
from functools import reduce
from numbers import Integral, Real
from typing import Any

import numpy as np

from cgfast.manipulations.arrays import LEVELS

# An operator's result has the later of its operands' types. Narrower integers are only ever stored.
_PROMOTION = ("bool", "uint8", "int32", "int64", "float32")


def triton_type(dtype: str) -> str:
    return "tl.int1" if dtype == "bool" else f"tl.{dtype}"


class Code:
    """The lines of a kernel. An expression that comes twice is computed once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._variables: dict[str, str] = {}

    def variable(self, expression: str) -> str:
        if expression not in self._variables:
            self._variables[expression] = f"v{len(self._variables)}"
            self.lines.append(f"{self._variables[expression]} = {expression}")
        return self._variables[expression]

    def each(self, template: str, dtype: str, *operands: Any, by_level: bool = False) -> "Symbols":
        """Fill `template` with each element of the operands, which are Symbols or NumPy arrays, broadcast."""
        by_level |= any(isinstance(each, Symbols) and each.by_level for each in operands)
        arrays = [each.variables if isinstance(each, Symbols) else each for each in operands]
        write = np.frompyfunc(lambda *values: self.variable(template.format(*values)), len(arrays), 1)
        return Symbols(self, np.asarray(write(*arrays), object), dtype, by_level)

    def symbols(self, value: Any, dtype: str) -> "Symbols":
        """Symbols or a Python number, as Symbols of this type."""
        if isinstance(value, Symbols):
            return value if value.dtype == dtype else self.each(f"{{}}.to({triton_type(dtype)})", dtype, value)
        literal = f"float('{float(value)}')" if dtype == "float32" else str(int(value))
        return self.each(f"tl.full((), {{}}, {triton_type(dtype)})", dtype, np.array(literal, object))


def _type_of(value: Any) -> str:
    if isinstance(value, Symbols):
        return value.dtype
    if not isinstance(value, Real):
        raise TypeError(f"cannot trace an operand of type {type(value).__name__}")
    return "bool" if isinstance(value, bool) else "int64" if isinstance(value, Integral) else "float32"


def _apply(template: str, *operands: Any, least: str = "bool", gives: str | None = None) -> "Symbols":
    code = next(each.code for each in operands if isinstance(each, Symbols))
    dtype = max(least, *map(_type_of, operands), key=_PROMOTION.index)
    return code.each(template, gives or dtype, *(code.symbols(each, dtype) for each in operands))


def _operators(function: Callable[[Any, Any], "Symbols"]) -> tuple[Any, Any]:
    """The operator and its reflection."""
    return function, lambda self, other: function(other, self)


def _arithmetic(template: str, least: str = "int64") -> tuple[Any, Any]:
    return _operators(lambda a, b: _apply(template, a, b, least=least))


def _comparison(sign: str) -> Any:
    return lambda a, b: _apply(f"{{}} {sign} {{}}", a, b, least="int64", gives="bool")


def _add(a: Any, b: Any) -> "Symbols":
    return _apply("{} | {}" if _type_of(a) == _type_of(b) == "bool" else "{} + {}", a, b)


def _multiply(a: Any, b: Any) -> "Symbols":
    return _apply("{} & {}" if _type_of(a) == _type_of(b) == "bool" else "{} * {}", a, b)


def _power(base: Any, exponent: Any) -> "Symbols":
    if isinstance(exponent, Integral) and 0 < abs(int(exponent)) <= 4:
        product = reduce(_multiply, [base] * abs(int(exponent)))
        return product if int(exponent) > 0 else 1 / product
    if "float32" not in (_type_of(base), _type_of(exponent)):
        raise TypeError("cannot trace a power of integers")
    return _apply("power({}, {})", base, exponent)


class Symbols:
    """`variables` has the array's shape, with 1 for the samples and, if it is `by_level`, a last 1 for the levels."""

    __array_ufunc__ = None  # so that NumPy's numbers leave their operators to ours

    def __init__(self, code: Code, variables: np.ndarray, dtype: str, by_level: bool = False) -> None:
        if by_level and variables.shape[-1:] != (1,):
            raise TypeError("cannot trace an array whose last axis is not that of the levels")
        self.code, self.variables, self.dtype, self.by_level = code, variables, dtype, by_level

    __add__, __radd__ = _operators(_add)
    __mul__, __rmul__ = _operators(_multiply)
    __pow__, __rpow__ = _operators(_power)
    __sub__, __rsub__ = _arithmetic("{} - {}")
    __truediv__, __rtruediv__ = _arithmetic("tl.div_rn({}, {})", least="float32")
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide({}, {})")
    __mod__, __rmod__ = _arithmetic("remainder({}, {})")
    __lshift__, __rlshift__ = _arithmetic("{} << {}")
    __rshift__, __rrshift__ = _arithmetic("{} >> {}")
    __and__, __rand__ = _arithmetic("{} & {}", least="bool")
    __or__, __ror__ = _arithmetic("{} | {}", least="bool")
    __xor__, __rxor__ = _arithmetic("{} ^ {}", least="bool")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def __neg__(self) -> "Symbols":
        return self * -1

    def __abs__(self) -> "Symbols":
        return _apply("tl.abs({})", self)

    def __invert__(self) -> "Symbols":
        return self ^ (True if self.dtype == "bool" else -1)

    def __bool__(self) -> bool:
        raise TypeError("cannot trace a branch on an array's value")

    def __iter__(self) -> Any:
        raise TypeError("cannot trace a loop over the samples")

    def __getitem__(self, key: Any) -> "Symbols":
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Symbols) for part in parts):
            raise TypeError("cannot trace an index that is computed")
        if self.by_level:
            # Try it on the real levels, which must come out whole, in order and last.
            levels = np.broadcast_to(LEVELS, self.variables.shape[:-1] + LEVELS.shape)[key]
            if levels.shape[-1:] != LEVELS.shape or (levels != LEVELS).any():
                raise TypeError("cannot trace an index into the levels")
        return Symbols(self.code, np.asarray(self.variables[key], object), self.dtype, self.by_level)

    def round(self) -> "Symbols":
        return _apply("round_to_even({})", self) if self.dtype == "float32" else self

    def clip(self, min: Any = None, max: Any = None) -> "Symbols":
        raised = self if min is None else _apply("tl.maximum({}, {})", self, min)
        return raised if max is None else _apply("tl.minimum({}, {})", raised, max)

    def sum(self, axis: int) -> "Symbols":
        if self.by_level or axis < 1:
            raise TypeError("cannot trace a sum over the levels or the samples")
        terms = [Symbols(self.code, each, self.dtype) for each in np.moveaxis(self.variables, axis, 0)]
        zeros = np.zeros(np.delete(self.variables.shape, axis), int)
        return sum(terms, self.code.each("tl.full((), {}, tl.int64)", "int64", zeros))
