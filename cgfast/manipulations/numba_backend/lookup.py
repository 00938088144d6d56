"""Table look-up for interleaved RGB bytes: the one primitive that the compiler cannot vectorise by itself."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cgfast.kernels import cached
from cgfast.manipulations.numba_backend.common import Work, kernel
from cgfast.vectors import CPU_FEATURES, HAS_AVX2, Array, Lanes, vectorised

_HAS_PERMUTES = "+avx512vbmi" in CPU_FEATURES
_SHUFFLES_ARE_BEST = HAS_AVX2 and not _HAS_PERMUTES
_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def _look_up_192(_: Any, source: Any, target: Any, tables: Any, start: Any) -> Any:
    """Look up 192 bytes by byte permutation and return True; return False where the CPU lacks AVX-512 VBMI."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _HAS_PERMUTES:
            return cgutils.false_bit
        permute = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_BYTES, [_BYTES] * 3), "llvm.x86.avx512.vpermi2var.qi.512"
        )

        def address(argument: int, offset: int) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, args[argument]).data
            if argument < 2:
                data = builder.gep(data, [args[3]])
            return builder.bitcast(builder.gep(data, [cgutils.intp_t(offset)]), _BYTES.as_pointer())

        quarters = [builder.load(address(2, offset), align=1) for offset in range(0, 768, 64)]
        for offset in (0, 64, 128):
            values = builder.load(address(0, offset), align=1)
            upper = builder.icmp_signed("<", values, _BYTES(None))
            result = values
            for channel in range(3):
                a, b, c, d = quarters[4 * channel : 4 * channel + 4]
                found = builder.select(
                    upper, builder.call(permute, [c, values, d]), builder.call(permute, [a, values, b])
                )
                lanes = ir.VectorType(ir.IntType(1), 64)([int((offset + lane) % 3 == channel) for lane in range(64)])
                result = builder.select(lanes, found, result)
            builder.store(result, address(1, offset), align=1)
        return cgutils.true_bit

    return types.boolean(source, target, tables, types.intp), generate


def _shuffled(levels: Lanes, differences: Array, table: int) -> Lanes:
    """A shuffle takes only 16 entries of a table. It gives 0 for a negative place, so each level meets the pieces up
    to its own, and in `differences` those cancel."""
    halves, places = [levels & 0, levels & 0], levels & 127
    for piece in range(8):
        pieces = (differences.load(256 * table + 128 * half + 16 * piece, 16) for half in range(2))
        halves = [half ^ own.joined(own).shuffled(places) for half, own in zip(halves, pieces, strict=True)]
        places -= 16
    return halves[0] ^ (halves[0] ^ halves[1]) & levels >> 7


@vectorised
def _look_up_96(source: Array, start: Lanes, differences: Array, target: Array) -> None:
    """Byte i of the three vectors is of three different channels, so blends alone gather each channel."""
    if not _SHUFFLES_ARE_BEST:
        return

    def gathered(vectors: list[Lanes], choices: list[int]) -> Lanes:
        """Byte i from the vector choices[i % 3]."""
        two = vectors[0].pick((i + 32 * (choices[i % 3] == 1) for i in range(32)), vectors[1])
        return two.pick((i + 32 * (choices[i % 3] == 2) for i in range(32)), vectors[2])

    levels = [source.load(start + 32 * vector, 32) for vector in range(3)]
    found = [_shuffled(gathered(levels, [(i - c) % 3 for i in range(3)]), differences, c) for c in range(3)]
    for vector in range(3):
        target.store(start + 32 * vector, gathered(found, [(i - vector) % 3 for i in range(3)]))


@kernel
def look_up(source: np.ndarray, target: np.ndarray, tables: np.ndarray) -> None:
    mask, is_mask, differences, done = tables[0, 255], True, np.empty((3, 256), np.uint8), 0
    for channel in range(3):
        for level in range(256):
            is_mask &= tables[channel, level] == level & mask
            differences[channel, level] = (
                tables[channel, level]
                if level % 128 < 16
                else tables[channel, level] ^ tables[channel, (level - 16) & 255]
            )
    if is_mask:
        for i in range(len(source)):
            target[i] = source[i] & mask
        return
    while done + 192 <= len(source) and _look_up_192(source, target, tables, done):
        done += 192
    while _SHUFFLES_ARE_BEST and done + 96 <= len(source):
        _look_up_96(source, done, differences, target)
        done += 96
    source, target = source[done:], target[done:]
    for pixel in range(len(source) // 3):
        for channel in range(3):
            target[3 * pixel + channel] = tables[channel, source[3 * pixel + channel]]


@cached
def run(work: Work) -> None:
    look_up(work.source, work.target, work.tables)
