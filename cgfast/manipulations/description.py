"""A pretext task or a chain as plain data, whole enough to build it again and to tell it from any other."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import xxhash

from cgfast.errors import CgfastError
from cgfast.manipulations.augment import Augment
from cgfast.manipulations.definitions import MANIPULATIONS, Manipulation, Parameter
from cgfast.manipulations.making import with_range
from cgfast.manipulations.presets import PRESETS
from cgfast.manipulations.program import Primitive
from cgfast.manipulations.task import PretextTask

_SHARES_OF_RANGES = np.array([[0.13, 0.59, 0.83], [0.47, 0.91, 0.23], [0.89, 0.17, 0.53]], np.float32)


@dataclass(frozen=True)
class _Member:
    name: str
    kind: str
    """A built-in manipulation, or for the user's own a fingerprint of what it computes."""
    ranges: dict[str, tuple[float, float]]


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
    return {"classes": _plain(classes)}


def rebuild(description: dict[str, Any]) -> PretextTask:
    classes = _read(description.get("classes"), list[_Class])
    members = {each.name: [_manipulation(member, "PretextTask", "task") for member in each.members] for each in classes}
    return PretextTask(members, odds=[each.odds for each in classes])


def describe_chain(augment: Augment) -> dict[str, Any]:
    steps = [_Step(link.chances[0], list(map(_member, link.manipulations))) for link in augment.links]
    return {"steps": _plain(steps)}


def as_chain(given: Any) -> Augment:
    """From a chain, a description of one, or what `Augment` takes."""
    if isinstance(given, Augment):
        return given
    if not isinstance(given, dict) or given.keys() != {"steps"}:
        return Augment(given)
    steps = _read(given["steps"], list[_Step])
    members = [[_manipulation(member, "Augment", "augment") for member in step.members] for step in steps]
    return Augment([(choices, step.probability) for choices, step in zip(members, steps, strict=True)])


def chain_or_none(given: Any) -> Augment | None:
    """None for a chain without a step that does anything, such as "none", which switches off a shared or saved one."""
    chain = as_chain([] if given is None else given)
    is_idle = all(each.primitive == Primitive.COPY for link in chain.links for each in link.manipulations)
    return None if is_idle else chain


def as_task(given: Any) -> PretextTask:
    """From a task, a description of one, or what `PretextTask` takes."""
    if isinstance(given, PretextTask):
        return given
    if isinstance(given, dict) and given.keys() == {"classes"}:
        return rebuild(given)
    return PretextTask(given)


def task_text(description: dict[str, Any] | str) -> str:
    """For people to read. `--task` takes it, unless the task has odds or manipulations that were defined in Python."""
    if isinstance(description, str):
        return description
    for preset in PRESETS:
        if describe(PretextTask(preset)) == description:
            return preset
    classes = _read(description.get("classes"), list[_Class])
    if all([member.name for member in each.members] == [each.name] for each in classes):
        text = ", ".join(_members_text(each.members) for each in classes)
    else:
        text = "{" + ", ".join(f"{each.name!r}: {_members_text(each.members)}" for each in classes) + "}"
    odds = [f"{each.odds:g}" for each in classes]
    return text if len(set(odds)) == 1 else f"{text} at odds {':'.join(odds)}"


def chain_text(description: dict[str, Any] | str) -> str:
    """Like `task_text`, for `--augment`."""
    if isinstance(description, str):
        return description
    return ", ".join(map(_step_text, _read(description.get("steps"), list[_Step])))


def is_left_alone(kind: str, name: str, ends: tuple[float, ...]) -> bool:
    """Whether this is an option, such as JPEG's subsampling, that is at its default and so is not worth showing."""
    parameters = MANIPULATIONS[kind].parameters if kind in MANIPULATIONS else ()
    return any(each.name == name and each.whole and each.range == ends == ends[::-1] for each in parameters)


def _step_text(step: _Step) -> str:
    if step.probability == 1 and len(step.members) == 1:
        return _member_text(step.members[0])
    if len(step.members) == 1:
        return _member_text(step.members[0], f"p={step.probability:.10g}")
    return f"({_members_text(step.members)}, {step.probability:.10g})"


def _members_text(members: list[_Member]) -> str:
    return _member_text(members[0]) if len(members) == 1 else f"[{', '.join(map(_member_text, members))}]"


def _member_text(member: _Member, *more: str) -> str:
    built_in = MANIPULATIONS.get(member.kind)
    words = {each.name: dict(enumerate(each.words)) for each in built_in.parameters} if built_in else {}
    keywords = [
        f"{name}={_range_text(ends, words.get(name, {}))}"
        for name, ends in member.ranges.items()
        if not is_left_alone(member.kind, name, ends)
    ]
    if built_in and member.name != member.kind:
        keywords.append(f"name={member.name!r}")
    name = member.kind if built_in else member.name
    return f"{name}({', '.join([*keywords, *more])})" if keywords or more else name


def _range_text(ends: tuple[float, float], words: dict[Any, str]) -> str:
    low, high = (repr(words[end]) if end in words else f"{end:.10g}" for end in ends)
    return low if low == high else f"({low}, {high})"


def _plain(values: object) -> Any:
    """As it will be read back from JSON."""
    return json.loads(json.dumps(msgspec.to_builtins(values)))


def _read[T](values: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(values, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise CgfastError(f"the description of the manipulations is damaged ({error})") from error


def _member(manipulation: Manipulation) -> _Member:
    ranges = {each.name: (float(each.range[0]), float(each.range[1])) for each in manipulation.parameters}
    return _Member(manipulation.name, _kind(manipulation), ranges)


def _mechanism(manipulation: Manipulation) -> object:
    """All but its name and ranges."""
    return manipulation.primitive, manipulation.build, [(each.name, each.whole) for each in manipulation.parameters]


def _kind(manipulation: Manipulation) -> str:
    if function := manipulation.function:  # which may draw numbers of its own, so its values say nothing
        return f"own function {_function_name(function)}{' of floats' * manipulation.takes_floats}"
    for kind, built_in in MANIPULATIONS.items():
        if _mechanism(built_in) == _mechanism(manipulation):
            return kind
    return f"own {manipulation.primitive.name.lower()} {_fingerprint(manipulation)}"


def _function_name(function: Callable[..., Any]) -> str:
    """An object such as a partial or a module prints its arguments."""
    return getattr(function, "__qualname__", None) or re.sub(r" at 0x[0-9a-f]+", "", repr(function))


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
    return with_range(member.kind, replace(parameter, words=()), member.ranges.get(parameter.name))
