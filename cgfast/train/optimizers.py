"""The optimisers that recipes name.

Each parameter group keeps its peak rate as "peak", and the part of the schedule that it acts in as "span".
"""

from typing import Any

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from cgfast.train.muon import Muon
from cgfast.train.recipes import HEAD_FIRST_SHARE, Recipe

MOMENTUM = 0.9
LARS_TRUST = 0.001
SECOND_STAGE_RATE = 0.1  # of the head's rate, in Rezende et al.'s two stages
# Under "muon", as multiples of the recipe's rate.
MUON_RATE, VECTOR_RATE, STEM_RATE = 25, 10, 0.1
MUON_MAX_WEIGHTS = 200_000  # for larger layers the orthogonalisation costs more time than it saves

Group = dict[str, Any]


class Lars(SGD):
    """SGD in which each weight matrix's step is in proportion to its norm (You et al. 2017); vectors step plainly.

    timm's is no faster and divides by another norm, so a stored run could not carry on with it as it began.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        weights, gradients = group["params"], [weight.grad for weight in group["params"]]
        torch._foreach_add_(gradients, weights, alpha=group["decay"])
        sizes, slopes = (torch.stack(torch._foreach_norm(each)) for each in (weights, gradients))
        torch._foreach_mul_(gradients, torch.where(sizes * slopes > 0, LARS_TRUST * sizes / slopes, 1).unbind())
        super().step()


def make_optimizers(module: nn.Module, recipe: Recipe, dtype: torch.dtype) -> list[Optimizer]:
    trained, rate = [each for each in module.parameters() if each.requires_grad], recipe.learning_rate
    weights: Group = {
        "params": [each for each in trained if each.ndim > 1],
        "lr": rate,
        "weight_decay": recipe.weight_decay,
    }
    vectors: Group = {"params": [each for each in trained if each.ndim < 2], "lr": rate, "weight_decay": 0.0}
    if recipe.head_first:
        optimizers = _two_stages(module.get_submodule("network.fc"), weights, vectors)
    elif recipe.optimizer == "muon" and len(weights["params"]) > 1:
        optimizers = _muon_and_adamw(weights, vectors, dtype)
    else:
        optimizers = [_single(recipe.optimizer, weights, vectors)]
    for optimizer in optimizers:
        _complete_groups(optimizer)
    return optimizers


def set_rates(optimizers: list[Optimizer], factor: float, done: float) -> list[Optimizer]:
    """Returns those that act once that share of the schedule is done."""
    acting = []
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        start, stop = optimizer.param_groups[0]["span"]
        if start <= done < stop:
            acting.append(optimizer)
    return acting


def suits_muon(weight: torch.Tensor) -> bool:
    return weight.ndim == 4 and weight.numel() <= MUON_MAX_WEIGHTS


def _single(name: str, weights: Group, vectors: Group) -> Optimizer:
    if name == "lars":
        return Lars([weights | {"decay": weights["weight_decay"], "weight_decay": 0.0}, vectors], momentum=MOMENTUM)
    if name in ("sgd", "nesterov"):
        return SGD([weights, vectors], momentum=MOMENTUM, nesterov=name == "nesterov", fused=True)
    if name == "adam":
        return Adam([weights, vectors], fused=True)
    return _adamw([weights, vectors])


def _adamw(groups: list[Group]) -> Optimizer:
    return AdamW(groups, betas=(MOMENTUM, 0.99), fused=True)


def _muon_and_adamw(weights: Group, vectors: Group, dtype: torch.dtype) -> list[Optimizer]:
    """Muon takes the small convolutions, and AdamW all the rest."""
    rate, (stem, *rest) = weights["lr"], weights["params"]
    adamw = _adamw(
        [
            weights | {"params": [each for each in rest if not suits_muon(each)]},
            vectors | {"lr": VECTOR_RATE * rate},
            weights | {"params": [stem], "lr": STEM_RATE * rate},
        ]
    )
    if not (small := [each for each in rest if suits_muon(each)]):
        return [adamw]
    products = dtype if dtype == torch.bfloat16 else torch.float32
    return [Muon(small, MUON_RATE * rate, products, MOMENTUM), adamw]


def _two_stages(head: nn.Module, weights: Group, vectors: Group) -> list[Optimizer]:
    rate = weights["lr"]
    second = {"lr": SECOND_STAGE_RATE * rate, "span": (HEAD_FIRST_SHARE, 1)}
    return [
        Adam([{"params": list(head.parameters()), "span": (0, HEAD_FIRST_SHARE)}], rate, fused=True),
        SGD([weights | second, vectors | second], momentum=MOMENTUM, fused=True),
    ]


def _complete_groups(optimizer: Optimizer) -> None:
    for group in optimizer.param_groups:
        group["peak"] = group["lr"]
        group.setdefault("span", (0, 1))
        if isinstance(optimizer, SGD):
            # Fused SGD leaves new momentum unwritten if its first step overflows in fp16, and then reads it.
            for weight in group["params"]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
