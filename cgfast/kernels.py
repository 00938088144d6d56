"""What the Numba kernels of all layers share."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.caching import FunctionCache, NullCache
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from cgfast.log import log


@cache
def _say_compiling(then: str) -> None:
    log.warning(f"compiling kernels for this processor, which takes some seconds; {then}")


@cache
def _last_change(module: ModuleType) -> int:
    """Of its file, and of those of cgfast that it takes functions from, and so on."""
    used = {sys.modules.get(getattr(value, "__module__", "")) for value in vars(module).values() if callable(value)}
    used |= {value for value in vars(module).values() if isinstance(value, ModuleType)}
    own = (each for each in used if each and each is not module and each.__name__.startswith("cgfast."))
    source = Path(inspect.getfile(module))
    return max([source.stat().st_mtime_ns if source.exists() else 0, *map(_last_change, own)])  # or it is in a zip


class _Cache(FunctionCache):
    """Numba itself notices only changes to a kernel's own file, and would go on running what it used to call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._last_change = _last_change(sys.modules[function.__module__])

    def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
        return *super()._index_key(*arguments), self._last_change

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own first imports all that it can compile, for a quarter of a second. Loading needs only its runtime.
        rtsys.initialize(context)
        compiled = self._load_overload(signature, context)
        if compiled is None:
            _say_compiling("they are kept for later runs")
        return compiled


class _NoCache(NullCache):
    def load_overload(self, *arguments: Any) -> None:
        _say_compiling("to keep them for later runs, set NUMBA_CACHE_DIR to a folder that can be written")


def cached(function: Callable[..., Any]) -> Any:
    """Compile a kernel that Python calls. It releases the GIL, and is kept on disk where anything can be written."""
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:  # a read-only container
        compiled._cache = _NoCache()
    return compiled


class _Inner(CPUDispatcher):
    def get_call_template(self, kinds: Any, keywords: Any) -> Any:
        """Numba would compile the function again for each constant that it is called with."""
        return super().get_call_template(tuple(map(types.unliteral, kinds)), keywords)


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It counts no references, so it cannot allocate."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return _Inner(function, targetoptions=options | {"nopython": True, "error_model": "numpy"})


@inner
def copy(source: np.ndarray, target: np.ndarray) -> int:
    """Copy as many items as both have, and return that count. Assigning to a slice compiles and runs slowly."""
    count = min(len(source), len(target))
    for i in range(count):
        target[i] = source[i]
    return count


@intrinsic
def bytes_at(_: Any, address: Any, count: Any) -> Any:
    """An array over memory that the caller keeps alive."""
    kind = types.Array(types.uint8, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(array, data=data, shape=[args[1]], strides=[cgutils.intp_t(1)], itemsize=1, meminfo=None)
        return array._getvalue()

    return kind(types.int64, types.int64), generate


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    """Of a uint64 that is not 0."""
    return types.int64(types.uint64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def leading_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctlz(args[0], cgutils.true_bit)


@intrinsic
def ones(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def wide_product(_: Any, first: Any, second: Any) -> Any:
    """Of two uint64: its upper half as an int64, and its lower half."""
    halves = types.Tuple([types.int64, types.uint64])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in args))
        parts = builder.lshr(product, wide(64)), product
        return context.make_tuple(builder, halves, [builder.trunc(part, ir.IntType(64)) for part in parts])

    return halves(types.uint64, types.uint64), generate


@intrinsic
def unlikely(_: Any, condition: Any) -> Any:
    """The condition itself. The compiler lays out the code, and gives out the registers, for its being false."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)
        expect = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(expect, [args[0], cgutils.false_bit])

    return types.boolean(types.boolean), generate
