"""Surviving a mapped file that shrinks, or whose disk goes away.

Linux answers a read of such a page with SIGBUS, which ends the process without a word. The handler here maps zeros
in the file's place and marks it as lost, so that the read finishes and the reader can raise. Copying each sample out
of the file would need no handler, but would cost a small crop of a large image more than its decoding does.
"""

import ctypes
import mmap
import platform
import signal
import sys
import weakref
from dataclasses import dataclass
from typing import Any

_SA_SIGINFO, _MAP_FIXED = 4, 0x10
_KNOWN_LAYOUT = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")


class _Info(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_int * 4), ("address", ctypes.c_size_t))


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_Info), ctypes.c_void_p)


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_ulong * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


@dataclass
class Region:
    start: int
    size_bytes: int
    mapping: "weakref.ref[mmap.mmap]"
    lost: bool = False


_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_regions: dict[int, Region] = {}
_earlier = _Action()


@_Handler
def _handle(number: int, info: Any, _: int) -> None:
    # The signal comes from this thread's own read, not at any moment, so it is safe to run Python here.
    address = info.contents.address
    for region in list(_regions.values()):
        if 0 <= address - region.start < region.size_bytes and (mapping := region.mapping()) and not mapping.closed:
            region.lost = True
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            _libc.mmap(region.start, region.size_bytes, mmap.PROT_READ, flags, -1, 0)
            return
    _libc.sigaction(number, ctypes.byref(_earlier), None)  # not ours, so it goes where it would have gone
    signal.raise_signal(number)


def _install() -> None:
    ours, current = _Action(ctypes.cast(_handle, ctypes.c_void_p), flags=_SA_SIGINFO), _Action()
    _libc.sigaction(signal.SIGBUS, ctypes.byref(ours), ctypes.byref(current))
    if current.handler != ours.handler:
        ctypes.pointer(_earlier)[0] = current


def guard(mapping: mmap.mmap, start: int) -> Region:
    """Watch over a mapping at the address `start` for as long as it lives."""
    region = Region(start, len(mapping), weakref.ref(mapping, lambda _: _regions.pop(id(region), None)))
    if _KNOWN_LAYOUT:
        _regions[id(region)] = region
        _install()
    return region
