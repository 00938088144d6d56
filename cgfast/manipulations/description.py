"""A pretext task or a chain as plain data, whole enough to build it again and to tell it from any other."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import xxhash

from cgfast.errors import CgfastError
from cgfast.manipulations.augment import Augment
from cgfast.manipulations.definitions import MANIPULATIONS, Manipulation, Parameter
from cgfast.manipulations.making import with_range
from cgfast.manipulations.program import Primitive
from cgfast.manipulations.task import PretextTask

_SHARES_OF_RANGES = np.array([[0.13, 0.59, 0.83], [0.47, 0.91, 0.23], [0.89, 0.17, 0.53]], np.float32)


@dataclass(frozen=True)
class _Member:
    name: str
    kind: str
    """A built-in manipulation, or for the user's own a fingerprint of what it computes."""
    ranges: dict[str, list[float]]


@dataclass(frozen=True)
class _Class:
    name: str
    odds: float
    members: list[_Member]


@dataclass(frozen=True)
class _Step:
    probability: float
    members: list[_Member]


def describe(task: PretextTask) -> dict[str, Any]:
    classes = [
        _Class(name, float(odds), list(map(_member, members)))
        for (name, members), odds in zip(task.manipulations.items(), task.odds, strict=True)
    ]
    return {"classes": msgspec.to_builtins(classes)}


def rebuild(description: dict[str, Any]) -> PretextTask:
    try:
        classes = msgspec.convert(description["classes"], list[_Class])
        members = {
            each.name: [_manipulation(member, "PretextTask", "task") for member in each.members] for each in classes
        }
    except (msgspec.ValidationError, KeyError) as error:
        raise CgfastError(f"the description of the task is damaged ({error})") from error
    return PretextTask(members, odds=[each.odds for each in classes])


def describe_chain(augment: Augment) -> dict[str, Any]:
    steps = [_Step(link.chances[0], list(map(_member, link.manipulations))) for link in augment.links]
    return {"steps": msgspec.to_builtins(steps)}


def as_chain(given: Any) -> Augment:
    """From a chain, a description of one, or what `Augment` takes."""
    if isinstance(given, Augment):
        return given
    if not isinstance(given, dict):
        return Augment(given)
    try:
        steps = msgspec.convert(given["steps"], list[_Step])
        return Augment(
            [
                ([_manipulation(member, "Augment", "augment") for member in each.members], each.probability)
                for each in steps
            ]
        )
    except (msgspec.ValidationError, KeyError) as error:
        raise CgfastError(f"the description of the chain is damaged ({error})") from error


def as_task(given: Any) -> PretextTask:
    """From a task, a description of one, or what `PretextTask` takes."""
    if isinstance(given, PretextTask):
        return given
    if isinstance(given, dict) and given.keys() == {"classes"}:
        return rebuild(given)
    return PretextTask(given)


def _member(manipulation: Manipulation) -> _Member:
    ranges = {parameter.name: [float(end) for end in parameter.range] for parameter in manipulation.parameters}
    return _Member(manipulation.name, _kind(manipulation), ranges)


def _mechanism(manipulation: Manipulation) -> object:
    """All but its name and ranges."""
    return manipulation.primitive, manipulation.build, [(each.name, each.whole) for each in manipulation.parameters]


def _kind(manipulation: Manipulation) -> str:
    if function := manipulation.function:  # which may draw numbers of its own, so its values say nothing
        return f"own function {getattr(function, '__qualname__', type(function).__qualname__)}"
    for kind, built_in in MANIPULATIONS.items():
        if _mechanism(built_in) == _mechanism(manipulation):
            return kind
    return f"own {manipulation.primitive.name.lower()} {_fingerprint(manipulation)}"


def _fingerprint(manipulation: Manipulation) -> str:
    """A function cannot be stored, so it is known by its values at a few parameters."""
    params = np.zeros_like(_SHARES_OF_RANGES)
    for column, parameter in enumerate(manipulation.parameters):
        low, high = parameter.range
        params[:, column] = low + (high - low) * _SHARES_OF_RANGES[:, column]
    values: Any = []
    if manipulation.build and manipulation.primitive == Primitive.TABLE:
        values = [manipulation.build(params, np.arange(256, dtype=np.float32)).clip(0, 255).round()]
    elif manipulation.build:
        values = manipulation.build(params)
    rounded = [np.round(np.asarray(each, float), 3).tolist() for each in values]
    return xxhash.xxh3_64_hexdigest(repr((rounded, [each.whole for each in manipulation.parameters])).encode())


def _manipulation(member: _Member, whole: str, keyword: str) -> Manipulation:
    if member.kind not in MANIPULATIONS:
        raise CgfastError(
            f"the manipulation {member.name!r} was defined in Python, and a run stores no code; "
            f"in Python, give the same {whole} again as {keyword}="
        )
    base = MANIPULATIONS[member.kind]
    return replace(base, name=member.name, parameters=tuple(_parameter(member, each) for each in base.parameters))


def _parameter(member: _Member, parameter: Parameter) -> Parameter:
    """Checked like any other range, as kernels rely on the limits."""
    return with_range(member.kind, replace(parameter, words=()), member.ranges[parameter.name])
