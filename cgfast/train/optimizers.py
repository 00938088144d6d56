"""The optimisers that recipes name."""

from typing import Any

import torch
from torch import nn

from cgfast.train.muon import Muon
from cgfast.train.recipes import HEAD_FIRST_SHARE, Recipe

MOMENTUM = 0.9
LARS_TRUST = 0.001
SECOND_STAGE_RATE = 0.1  # of the head's rate, in Rezende et al.'s two stages
# Under "muon", as multiples of the recipe's rate.
MUON_RATE, VECTOR_RATE, STEM_RATE = 25, 10, 0.1
MUON_MAX_WEIGHTS = 200_000  # for larger layers the orthogonalisation costs more time than it saves


class Lars(torch.optim.SGD):
    """SGD in which each weight matrix's step is in proportion to its norm (You et al. 2017); vectors step plainly."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        weights, gradients = group["params"], [weight.grad for weight in group["params"]]
        torch._foreach_add_(gradients, weights, alpha=group["decay"])
        sizes, slopes = (torch.stack(torch._foreach_norm(each)) for each in (weights, gradients))
        torch._foreach_mul_(gradients, torch.where(sizes * slopes > 0, LARS_TRUST * sizes / slopes, 1).unbind())
        super().step()


def make_optimizers(module: nn.Module, recipe: Recipe, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Each parameter group keeps its peak rate as "peak", and the part of the schedule that it acts in as "span"."""
    rate = recipe.learning_rate
    trained = [each for each in module.parameters() if each.requires_grad]
    vectors, weights = [each for each in trained if each.ndim < 2], [each for each in trained if each.ndim >= 2]
    groups: list[dict[str, Any]] = [
        {"params": weights, "lr": rate, "weight_decay": recipe.weight_decay},
        {"params": vectors, "lr": rate, "weight_decay": 0.0},
    ]
    optimizers: list[torch.optim.Optimizer] = []
    if recipe.optimizer == "muon" and len(weights) > 1:
        stem, *rest = weights
        small = {each: each.ndim == 4 and each.numel() <= MUON_MAX_WEIGHTS for each in rest}
        groups[0]["params"], groups[1]["lr"] = [each for each in rest if not small[each]], VECTOR_RATE * rate
        groups.append({"params": [stem], "lr": STEM_RATE * rate, "weight_decay": recipe.weight_decay})
        if any(small.values()):
            products = dtype if dtype == torch.bfloat16 else torch.float32
            optimizers.append(Muon([each for each in rest if small[each]], MUON_RATE * rate, products, MOMENTUM))
    if recipe.head_first:
        head = [{"params": list(module.get_submodule("network.fc").parameters()), "span": (0, HEAD_FIRST_SHARE)}]
        everything = [group | {"lr": SECOND_STAGE_RATE * rate, "span": (HEAD_FIRST_SHARE, 1)} for group in groups]
        optimizers += [
            torch.optim.Adam(head, rate, fused=True),
            torch.optim.SGD(everything, momentum=MOMENTUM, fused=True),
        ]
    elif recipe.optimizer == "lars":
        groups[0] |= {"decay": recipe.weight_decay, "weight_decay": 0.0}
        optimizers.append(Lars(groups, momentum=MOMENTUM))
    elif recipe.optimizer in ("sgd", "nesterov"):
        optimizers.append(
            torch.optim.SGD(groups, momentum=MOMENTUM, nesterov=recipe.optimizer == "nesterov", fused=True)
        )
    elif recipe.optimizer == "adam":
        optimizers.append(torch.optim.Adam(groups, fused=True))
    else:
        optimizers.append(torch.optim.AdamW(groups, betas=(MOMENTUM, 0.99), fused=True))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["peak"] = group["lr"]
            group.setdefault("span", (0, 1))
            # Fused SGD leaves new momentum unwritten if its first step overflows in fp16, and then reads it.
            for weight in group["params"] if isinstance(optimizer, torch.optim.SGD) else ():
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizers
