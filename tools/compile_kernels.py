"""Build every Triton kernel for sm_75, 80, 90 and 100. Needs no GPU; TRITON_INTERPRET must not be set."""

from collections.abc import Iterator
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from cgfast.loading import resident
from cgfast.manipulations import triton_backend as kernels

ARCHITECTURES = (75, 80, 90, 100)


def variants() -> Iterator[tuple[Any, list[str], dict[str, Any]]]:
    """Each kernel, the types of its leading arguments, and the values of the rest."""
    for channels_last in (True, False):
        layout = {"channels_last": channels_last}
        yield kernels.equalizing_tables, ["*u8", "*i32", "*u8", "i32"], layout | {"block": kernels.PIXELS_PER_COUNT}
        for out in ("u8", "bf16", "fp16", "fp32") if channels_last else ("u8", "fp16"):
            types = ["*u8", f"*{out}", "*i32", "*u8", "*fp32", "*i64", "i32", "i32", "i32"]
            yield kernels.manipulate, types, layout | {"normalize": out != "u8", "block": kernels.ELEMENTS_PER_BLOCK}
    yield resident.cut, ["*u8", "*i64", "*u8", "i32"], {"block": resident.PIXELS_PER_BLOCK}


def main() -> None:
    for kernel, types, constants in variants():
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        # At launch Triton notes which arguments are multiples of 16, as these are for a batch of 224 px crops.
        aligned = {(number,): [["tt.divisibility", 16]] for number in range(len(types))}
        for architecture in ARCHITECTURES:
            source = ASTSource(kernel, signature, constants, aligned)
            binary = triton.compile(source, target=GPUTarget("cuda", architecture, 32)).asm["cubin"]
            print(f"{kernel.__name__} sm_{architecture} {types[1]} {constants}: {len(binary):,} bytes")


if __name__ == "__main__":
    main()
