"""Annotations by which a field of typed settings says how it looks as a flag."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from tyro.conf import FlagCreatePairsOff, arg
from tyro.constructors import PrimitiveConstructorSpec


def unset(metavar: str | None = None) -> Any:
    """For --help: what to call the value of a setting whose default is not worth showing."""
    return arg(metavar=metavar, help_behavior_hint="")


Switch = Annotated[bool, FlagCreatePairsOff, unset()]


def parsed_by(parse: Callable[[list[str]], tuple[Any, ...]], nargs: int | Literal["*"]) -> Any:
    """Shows tyro a bare tuple. To check a `tuple[X, ...]` it imports typeguard, which doubles the time of --help."""
    spec = PrimitiveConstructorSpec(nargs, "", parse, lambda value: isinstance(value, tuple), lambda value: [])
    bare_tuple: Any = Annotated[tuple, spec]
    return arg(constructor=bare_tuple)


TextOrObject = Annotated[
    object, PrimitiveConstructorSpec(1, "TEXT", lambda words: words[0], lambda _: True, lambda value: [str(value)])
]
"""A string as a flag, and in Python whatever its user checks for itself."""
