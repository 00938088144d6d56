"""Inert stand-ins for the classes and functions that a checkpoint names.

Trainers save objects beside the weights: a Namespace, an OmegaConf, paths, enums, NumPy scalars. torch's restricted
unpickler is given a placeholder under each one's name, so nothing that the file names is imported or called.
"""

import pickletools
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch


class _Ignored:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _PlainDict:
    """torch sets items only in exact dicts. Of those, only an OrderedDict can also take attributes."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _PlainList:
    """torch appends only to exact lists."""

    def __new__(cls, *arguments: object) -> Any:
        return []


_FILLED_BY = {"SETITEM": _PlainDict, "SETITEMS": _PlainDict, "APPEND": _PlainList, "APPENDS": _PlainList}


def placeholders_for(path: Path) -> list[Any]:
    """For `torch.serialization.safe_globals`."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with zipfile.ZipFile(path) as archive:
        member = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        containers = _containers(archive.read(member))
    return [(containers.get(name, _Ignored), name) for name in names]


def _containers(pickled: bytes) -> dict[str, type]:
    """The placeholders of classes whose instances the pickle fills with items, such as Lightning's AttributeDict.

    This follows the unpickler's stack without making anything. An entry is the name of the class that it came from.
    """
    containers: dict[str, type] = {}
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[object, Any] = {}
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "MARK":
            marks.append(len(stack))
        elif opcode.name == "GLOBAL":
            stack.append(str(argument).replace(" ", "."))
        elif opcode.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif opcode.name.endswith("GET"):
            stack.append(memo[argument])
        else:
            if pickletools.markobject in opcode.stack_before:
                first = marks.pop() - opcode.stack_before.index(pickletools.markobject)
            else:
                first = len(stack) - len(opcode.stack_before)
            # Calling a class, and filling or building an instance, all have that as their first operand.
            origin = stack[first] if first < len(stack) else None
            stack[first:] = [origin] * len(opcode.stack_after)
            if origin and opcode.name in _FILLED_BY:
                containers[origin] = _FILLED_BY[opcode.name]
    return containers
