"""`cgfast.manipulation`: a built-in manipulation with other ranges, or one made from a function."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

from cgfast.errors import CgfastError, check_choice
from cgfast.manipulations.definitions import MANIPULATIONS, Manipulation, Parameter, as_drawn
from cgfast.manipulations.program import MOST_PARAMETERS, Primitive

Spec = str | Manipulation | Callable[..., Any]
"""A manipulation, or what `manipulation` takes to make one."""

_OTHER_SPELLINGS = {"gray": "grey", "solarise": "solarize", "equalise": "equalize", "quantise": "quantize"}


def manipulation(
    kind: str | Callable[..., Any], name: str | None = None, *, floats: bool = False, **ranges: Any
) -> Manipulation:
    """A built-in manipulation with other ranges: `manipulation("gamma", "brighten", exponent=(0.3, 1))`.

    Or your own, from a function of uint8 images (N x 3 x H x W) that returns others of that shape. It gets each range
    as a keyword: a float32 tensor with a draw an image. With `floats`, both sets of images run from 0 to 1.
    """
    if callable(kind):
        return _from_function(kind, name, floats, ranges)
    if not isinstance(kind, str):
        raise CgfastError(f"a manipulation is made from a name or a function, not from {type(kind).__name__}")
    if floats:
        raise CgfastError(f"floats=True is for a function of your own, and {kind} is built in")
    check_choice("manipulation", known := _OTHER_SPELLINGS.get(kind, kind), MANIPULATIONS)
    parameters = {parameter.name: parameter for parameter in MANIPULATIONS[known].parameters}
    for key, given in ranges.items():
        check_choice(f"parameter of {kind}", key, parameters)
        parameters[key] = with_range(kind, parameters[key], given)
    return replace(MANIPULATIONS[known], name=name or kind, parameters=tuple(parameters.values()))


def resolve(spec: object) -> Manipulation:
    if isinstance(spec, Manipulation):
        return spec
    if not isinstance(spec, str) and not callable(spec):
        raise CgfastError(f"expected a manipulation, its name or a function, not {type(spec).__name__}")
    return manipulation(spec)


def _from_function(
    function: Callable[..., Any], name: str | None, floats: bool, ranges: dict[str, Any]
) -> Manipulation:
    name = name or str(getattr(function, "__name__", type(function).__name__))
    if len(ranges) > MOST_PARAMETERS:
        raise CgfastError(f"{name}: a manipulation has at most {MOST_PARAMETERS} parameters, not {len(ranges)}")
    parameters = (with_range(name, Parameter(key, (0, 0), (-math.inf, math.inf)), ranges[key]) for key in ranges)
    return Manipulation(name, Primitive.FUNCTION, tuple(parameters), as_drawn, function, floats)


def with_range(kind: str, parameter: Parameter, given: Any) -> Parameter:
    ends: Any = tuple(given) if isinstance(given, tuple | list) else (given, given)
    if parameter.words:
        for word in ends:
            check_choice(f"{parameter.name} of {kind}", word, parameter.words)
        ends = tuple(sorted(map(parameter.words.index, ends)))
    least, most = parameter.limits
    are_numbers = all(isinstance(end, Real) and math.isfinite(end) for end in ends)
    if len(ends) != 2 or not are_numbers or not least <= ends[0] <= ends[1] <= most:
        within = f" within {least} to {most}" if math.isfinite(most) else ""
        raise CgfastError(f"{kind}: {parameter.name} needs a number or a range (low, high){within}: {given!r}")
    if parameter.whole and any((end - least) % parameter.step for end in ends):
        raise CgfastError(
            f"{kind}: {parameter.name} needs {'whole' if parameter.step == 1 else 'odd'} numbers: {given!r}"
        )
    return replace(parameter, range=ends)
