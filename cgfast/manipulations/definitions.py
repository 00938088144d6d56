"""The manipulations, each described once: its parameters and the primitive that carries it out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from cgfast.errors import CgfastError, check_choice
from cgfast.manipulations.program import Primitive
from cgfast.seeds import Array


@dataclass(frozen=True)
class Parameter:
    name: str
    range: tuple[float, float]
    """Drawn uniformly from here, both ends included."""
    limits: tuple[float, float] = (0, 1000)
    """The widest range that makes sense."""
    whole: bool = False


@dataclass(frozen=True)
class Manipulation:
    name: str
    primitive: Primitive
    parameters: tuple[Parameter, ...] = ()
    build: Callable[..., Any] | None = None
    """From N x 3 parameters to the primitive's weights, or (given the 256 levels too) to its N x 3 x 256 tables.

    It may use only operators, indexing, `.round()` and `.clip()`: it runs on NumPy arrays and torch tensors, and is
    traced into a Triton kernel."""


def _rescale(params: Array, levels: Array) -> Array:
    return params[:, :, None] * levels


def _quantize(params: Array, levels: Array) -> Array:
    step = (2 ** (8 - params[:, :1, None])).round()
    return levels // step * step


def _gamma(params: Array, levels: Array) -> Array:
    return 255 * (levels / 255) ** params[:, :1, None]


def _blur(params: Array) -> tuple[Array, ...]:
    side = math.e ** (-0.5 / params[:, 0] ** 2)
    centre = (1 + 2 * side) ** -2
    return centre, centre * side, centre * side * side, 1.0, 0.0


def _sharpen(params: Array) -> tuple[Array, ...]:
    return 5 / 13, 1 / 13, 1 / 13, 1 - params[:, 0], 1.0


def _jitter(params: Array) -> tuple[Array, ...]:
    return params[:, 0], params[:, 1]


def _noise(params: Array) -> tuple[Array, ...]:
    return (params[:, 0],) * 3


def _channel_noise(params: Array) -> tuple[Array, ...]:
    return params[:, 0], params[:, 1], params[:, 2]


def _brightness(params: Array, levels: Array) -> Array:
    return params[:, :1, None] * levels // 1


def _solarize(params: Array, levels: Array) -> Array:
    return levels.clip(max=255 - levels)


def _contrast(params: Array) -> tuple[Array, ...]:
    return (params[:, 0],)


def _saturation(params: Array) -> tuple[Array, ...]:
    return params[:, 0], 0.0


def _hue(params: Array) -> tuple[Array, ...]:
    return 1.0, params[:, 0]


def _grey(params: Array) -> tuple[Array, ...]:
    return 0.0, 0.0


def _gaussian(params: Array) -> tuple[Array, ...]:
    return params[:, 0], params[:, 1]


def _channels(low: float, high: float) -> tuple[Parameter, ...]:
    return tuple(Parameter(name, (low, high)) for name in ("red", "green", "blue"))


_HUE = Parameter("hue", (-0.5, 0.5), limits=(-0.5, 0.5))
NONE = Manipulation("none", Primitive.COPY)

# The paper's nine classes, in the order of their labels.
PAPER = (
    NONE,
    Manipulation("jitter", Primitive.COLOUR, (Parameter("saturation", (0, 2)), _HUE), _jitter),
    Manipulation("rescale", Primitive.TABLE, _channels(0, 2), _rescale),
    Manipulation("blur", Primitive.STENCIL, (Parameter("sigma", (0.1, 5), limits=(0.01, 1000)),), _blur),
    Manipulation("noise", Primitive.NOISE, (Parameter("std", (20, 20)),), _noise),
    Manipulation("sharpen", Primitive.STENCIL, (Parameter("factor", (1, 4)),), _sharpen),
    Manipulation("equalize", Primitive.EQUALIZE),
    Manipulation("quantize", Primitive.TABLE, (Parameter("bits", (2, 7), limits=(1, 8), whole=True),), _quantize),
    Manipulation("gamma", Primitive.TABLE, (Parameter("exponent", (0, 2)),), _gamma),
)
_CHANNEL_NOISE = Manipulation("channel-noise", Primitive.NOISE, _channels(0, 0), _channel_noise)
MANIPULATIONS = {each.name: each for each in (*PAPER, _CHANNEL_NOISE)}

# The steps of the contrastive views, for which `distortions.py` draws the parameters.
_FACTOR = Parameter("factor", (0.2, 1.8))
_SIGMA_AND_RADIUS = Parameter("sigma", (0.1, 2)), Parameter("radius", (0, 7), whole=True)
BRIGHTNESS = Manipulation("brightness", Primitive.TABLE, (_FACTOR,), _brightness)
CONTRAST = Manipulation("contrast", Primitive.CONTRAST, (_FACTOR,), _contrast)
SATURATION = Manipulation("saturation", Primitive.COLOUR, (_FACTOR,), _saturation)
HUE = Manipulation("hue", Primitive.COLOUR, (_HUE,), _hue)
GREY = Manipulation("grey", Primitive.COLOUR, (), _grey)
GAUSSIAN = Manipulation("gaussian", Primitive.GAUSSIAN, _SIGMA_AND_RADIUS, _gaussian)
SOLARIZE = Manipulation("solarize", Primitive.TABLE, (), _solarize)


def manipulation(kind: str, name: str | None = None, **ranges: float | tuple[float, float]) -> Manipulation:
    """A built-in manipulation with other ranges: `manipulation("gamma", "brighten", exponent=(0.3, 1))`."""
    check_choice("manipulation", kind, MANIPULATIONS)
    base = MANIPULATIONS[kind]
    parameters = {parameter.name: parameter for parameter in base.parameters}
    for key, given in ranges.items():
        check_choice(f"parameter of {kind}", key, parameters)
        ends: Any = tuple(given) if isinstance(given, tuple | list) else (given, given)
        least, most = parameters[key].limits
        if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not least <= ends[0] <= ends[1] <= most:
            raise CgfastError(
                f"{kind}: {key} needs a number or a range (low, high) within {least} to {most}: {given!r}"
            )
        if parameters[key].whole and any(end != int(end) for end in ends):
            raise CgfastError(f"{kind}: {key} needs whole numbers: {given!r}")
        parameters[key] = replace(parameters[key], range=ends)
    return replace(base, name=name or kind, parameters=tuple(parameters.values()))
