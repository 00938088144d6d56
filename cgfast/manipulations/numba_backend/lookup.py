"""Table look-up for interleaved RGB bytes: the one primitive that the compiler cannot vectorise by itself."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def _look_up_192(_: Any, source: Any, target: Any, tables: Any, start: Any) -> Any:
    """Look up 192 bytes by byte permutation and return True; return False where the CPU lacks AVX-512 VBMI."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "+avx512vbmi" not in context.codegen().magic_tuple()[2].split(","):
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


@njit(nogil=True)
def look_up(source: np.ndarray, target: np.ndarray, tables: np.ndarray) -> None:
    done = 0
    while done + 192 <= len(source) and _look_up_192(source, target, tables, done):
        done += 192
    source, target = source[done:], target[done:]
    for pixel in range(len(source) // 3):
        for channel in range(3):
            target[3 * pixel + channel] = tables[channel, source[3 * pixel + channel]]
