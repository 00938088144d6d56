"""A whole planning as one launch: it runs once on Symbols, and the code that they write becomes a Triton kernel.

On torch each of its hundred operators is a launch, which takes the host longer than the pixels take the device.
"""

import linecache
import math
from collections.abc import Callable, Sequence
from functools import cache
from textwrap import indent
from typing import Any

import numpy as np
import torch
import triton

from cgfast.kernel_launch import on_device_of
from cgfast.manipulations.arrays import LEVELS, Planning
from cgfast.manipulations.triton_backend import arithmetic
from cgfast.manipulations.triton_backend.symbols import Code, Symbols


class _TracedArrays:
    """The `Arrays` of Symbols. Constants are read from memory, so tasks that differ only in them share a kernel."""

    def __init__(self) -> None:
        self.code = Code()
        self.pools: dict[str, list[Any]] = {"int64": [0], "float32": [0]}  # an empty tensor has no address
        self.asserts = False
        self._offsets: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def _load(self, array: np.ndarray, rows: Symbols | None) -> Symbols:
        pool = "float32" if array.dtype.kind == "f" else "int64"
        if id(array) not in self._offsets:  # the array is kept, so that no other gets its id
            self._offsets[id(array)] = array, len(self.pools[pool]) + np.arange(array.size).reshape(array.shape)
            self.pools[pool] += array.ravel().tolist()
        _, offsets = self._offsets[id(array)]
        if rows is None:
            values = self.code.each(f"tl.load({pool}s + {{}})", pool, offsets)
        else:
            start = (rows * offsets[0].size).variables.item()
            values = self.code.each(f"tl.load({pool}s + {start} + {{}})", pool, offsets[:1])
        return self.cast(values, array.dtype.name)

    def constant(self, array: np.ndarray) -> Symbols:
        if array is LEVELS:
            return self.code.each("tl.arange(0, {}).to(tl.float32)", "float32", np.array([len(LEVELS)]), by_level=True)
        return self._load(array, None)

    def take(self, array: np.ndarray, rows: Symbols) -> Symbols:
        return self._load(array, rows)

    def guard(self, rows: Symbols, count: int) -> Symbols:
        inside = ((rows >= 0) & (rows < count)).variables.item()
        self.code.lines.append(f"tl.device_assert({inside}, 'a label is not one of the classes')")
        self.asserts = True
        return rows.clip(0, count - 1)

    def row_numbers(self, like: Symbols) -> Symbols:
        return Symbols(self.code, np.array(["row"], object), "int64")

    def zeros(self, like: Symbols, shape: tuple[int, ...], dtype: str) -> Symbols:
        by_level = shape[-1:] == LEVELS.shape
        zero = self.code.symbols(0, dtype).variables
        return Symbols(self.code, np.full((1, *shape[:-1], 1) if by_level else (1, *shape), zero), dtype, by_level)

    def cast(self, array: Symbols, dtype: str) -> Symbols:
        return self.code.symbols(array, dtype)

    def stack(self, columns: Sequence[Symbols]) -> Symbols:
        dtype = "float32" if any(each.dtype == "float32" for each in columns) else columns[0].dtype
        variables = np.stack([self.cast(each, dtype).variables for each in columns], 1)
        return Symbols(self.code, variables, dtype, columns[0].by_level)

    def update(self, target: Symbols, chosen: Symbols, function: Callable[..., Symbols], source: Symbols) -> Symbols:
        values = self.cast(function(source), target.dtype)
        return self.code.each("tl.where({}, {}, {})", target.dtype, chosen, values, target)

    def argument(self, name: str, tensor: torch.Tensor) -> Symbols:
        size = math.prod(tensor.shape[1:])
        offsets = np.arange(size).reshape(1, *tensor.shape[1:])
        return self.code.each(f"tl.load({name} + row * {size} + {{}})", str(tensor.dtype).split(".")[1], offsets)

    def result(self, name: str, array: Symbols) -> tuple[tuple[int, ...], torch.dtype]:
        """Store an array. Returns the shape of one of its rows, and its type."""
        run, shape = ("", array.variables.shape[1:])
        length = len(LEVELS) if array.by_level else 1
        if array.by_level:
            run, shape = f" + tl.arange(0, {length})", shape[:-1] + LEVELS.shape
        for number, variable in enumerate(array.variables.flat):
            self.code.lines.append(f"tl.store({name} + row * {math.prod(shape)} + {number * length}{run}, {variable})")
        return shape, getattr(torch, array.dtype)


@cache
def _jit(source: str, asserts: bool) -> Any:
    """Triton reads a kernel's source as a traceback does, so the lines are put where those look."""
    name = f"<cgfast plan {hash(source):x}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope = dict(vars(arithmetic))
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["plan"], debug=asserts)


class PlanningKernel:
    """Called with tensors like the examples, it gives what the planning would. A program plans one sample."""

    def __init__(self, planning: Planning, examples: Sequence[torch.Tensor]) -> None:
        xp = _TracedArrays()
        inputs = {f"in{number}": example for number, example in enumerate(examples)}
        results = planning(xp, *(xp.argument(*each) for each in inputs.items()))
        outputs = {f"out{number}": result for number, result in enumerate(results)}
        self._results = [xp.result(*each) for each in outputs.items()]
        self._pools = [
            torch.tensor(values, dtype=getattr(torch, dtype), device=examples[0].device)
            for dtype, values in xp.pools.items()
        ]
        arguments = ", ".join([*(f"{dtype}s" for dtype in xp.pools), *inputs, *outputs])
        body = "\n".join(["row = tl.program_id(0).to(tl.int64)", *xp.code.lines])
        self._kernel = _jit(f"def plan({arguments}):\n{indent(body, '    ')}\n", xp.asserts)

    def __call__(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        first = inputs[0]
        results = tuple(first.new_empty((len(first), *shape), dtype=dtype) for shape, dtype in self._results)
        if len(first):
            with on_device_of(first):
                # A fused multiply-add would round the parameters otherwise than NumPy does.
                self._kernel[(len(first),)](
                    *self._pools, *(each.contiguous() for each in inputs), *results, enable_fp_fusion=False
                )
        return results
