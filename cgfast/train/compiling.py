"""What a step can prepare once to run faster: torch.compile, and cuDNN's search for its best kernels.

Both cost time first, so by default they are kept for runs that are long enough to win it back.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from cgfast.errors import is_out_of_memory
from cgfast.train.plan import Stepping
from cgfast.train.recipes import Recipe

# The pixels that a rank has yet to train on. For ResNet-50 on a recent GPU, these are minutes and seconds.
PIXELS_TO_COMPILE = 500_000 * 224**2
PIXELS_TO_SEARCH = 50_000 * 224**2
# Dynamo counts every model and shape in the process against one limit, and past it would run them uncompiled, silently.
_LIMITS = {"recompile_limit": 10_000, "accumulated_recompile_limit": 10_000, "fail_on_recompile_limit_hit": True}


class Preparation(NamedTuple):
    compile: str
    """One of "off", "on" and "graphs"."""
    searches: bool


def choose_preparation(stepping: Stepping, recipe: Recipe, first_step: int) -> Preparation:
    own_pixels = recipe.pixels(stepping.stop - first_step) // stepping.ranks.count
    searches = own_pixels >= PIXELS_TO_SEARCH
    if stepping.compile != "if long":
        return Preparation(stepping.compile, searches)
    if own_pixels < PIXELS_TO_COMPILE:
        return Preparation("off", searches)
    # A second pass would overwrite the gradients of the first. Graphs have not been tried on several GPUs.
    takes_graphs = stepping.passes == 1 and stepping.ranks.count == 1
    return Preparation("graphs" if takes_graphs else "on", searches)


class Compiled:
    """Calls a model compiled. If compiling fails, it says so once and goes on with the plain model."""

    def __init__(self, model: nn.Module, graphs: bool, say: Callable[[str], None]) -> None:
        self._model, self._graphs, self._say = model, graphs, say
        self._compiled: Any = None
        self._shape: torch.Size | None = None
        self._failed = False

    def __call__(self, *inputs: torch.Tensor) -> Any:
        if self._failed:
            return self._model(*inputs)
        try:
            return self._call_compiled(inputs)
        except Exception as error:  # no compiler, no Triton, too old a card: each fails in its own way
            if is_out_of_memory(error):
                raise
            reason = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        outputs = self._model(*inputs)  # if the fault is the model's own, it comes up here
        self._failed = True
        self._say(f"torch.compile does not work here ({reason}); going on without it")
        return outputs

    def release_graphs(self) -> None:
        """CUDA graphs keep a step's memory to themselves for as long as Dynamo has their code."""
        if self._graphs and self._compiled is not None:
            self._compiled = None
            torch.compiler.reset()

    def _call_compiled(self, inputs: tuple[torch.Tensor, ...]) -> Any:
        if inputs[0].shape != self._shape:  # crops only grow, so the smaller graphs are done with
            self.release_graphs()
            self._shape = inputs[0].shape
        if self._compiled is None:
            self._compiled = torch.compile(self._model, dynamic=False, mode="reduce-overhead" if self._graphs else None)
        # With autocast in the backward pass, the float32 heads and losses would get half gradients.
        with torch._dynamo.config.patch(_LIMITS), torch._functorch.config.patch(backward_pass_autocast="off"):
            return self._compiled(*inputs)


@contextmanager
def searching_cudnn() -> Iterator[None]:
    """For training steps only. cuDNN searches again for each shape, and those of validation and scoring vary."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
