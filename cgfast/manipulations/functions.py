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


def _results(own: Manipulation, images: torch.Tensor, weights: torch.Tensor) -> object:
    assert own.function
    if not own.is_by_image:
        return own.function(
            images, **{each.name: weights[:, at].contiguous() for at, each in enumerate(own.parameters)}
        )
    results = []
    for image, row in zip(images, weights.tolist(), strict=True):
        numbers = {
            each.name: int(drawn) if each.whole else drawn for each, drawn in zip(own.parameters, row, strict=False)
        }
        results.append(own.function(image, **numbers))
    return torch.stack(results)


def _call(own: Manipulation, images: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    try:
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            result = _results(own, images / 255 if own.takes_floats else images, weights)
    except Exception as error:
        error.add_note(
            f"In the manipulation {own.name}. Kornia needs manipulation(function, floats=True), and those functions of "
            "torchvision that take numbers need by_image=True."
        )
        raise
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
