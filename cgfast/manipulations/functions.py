"""Running users' own manipulations, which no kernel knows."""

from collections.abc import Sequence

import torch

from cgfast.errors import CgfastError
from cgfast.manipulations.definitions import Manipulation
from cgfast.manipulations.program import MOST_PARAMETERS, Primitive


def run_functions(
    images: torch.Tensor, choices: Sequence[Manipulation], primitives: torch.Tensor, weights: torch.Tensor
) -> None:
    """One step, in place. Each function gets only its own samples, so on a device the host waits to learn them."""
    numbers = torch.where(primitives == Primitive.FUNCTION, weights[:, MOST_PARAMETERS], -1).cpu()
    for number in numbers[numbers >= 0].unique().tolist():
        rows = torch.nonzero(numbers == number)[:, 0].to(images.device)
        images[rows] = _call(choices[int(number)], images[rows], weights[rows])


def _call(own: Manipulation, images: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    assert own.function
    params = {parameter.name: weights[:, column].contiguous() for column, parameter in enumerate(own.parameters)}
    with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
        result = own.function(images / 255 if own.takes_floats else images, **params)
    if not isinstance(result, torch.Tensor) or result.shape != images.shape:
        found = list(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
        raise CgfastError(
            f"{own.name} must return a tensor of the shape that it got, {list(images.shape)}, not {found}"
        )
    if own.takes_floats and result.is_floating_point():
        return (result.float() * 255).round_().clamp_(0, 255).to(images)
    if own.takes_floats or result.dtype != torch.uint8:
        raise CgfastError(
            f"{own.name} returned {result.dtype}. A function takes and returns uint8 or, if it is given as "
            "manipulation(function, floats=True), floats from 0 to 1"
        )
    return result.to(images.device)
