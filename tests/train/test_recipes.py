from itertools import groupby

import pytest
import torch

from cgfast.models.network import Network
from cgfast.train.methods import finetune, linear, manipulations
from cgfast.train.optimizers import Muon, make_optimizers
from cgfast.train.overriding import override_recipe
from cgfast.train.recipes import Basis
from cgfast.train.settings import RecipeOverrides


def paper_recipe(method=manipulations, **overrides):
    basis = Basis(10_000, "resnet18", is_pretrained=False)
    return override_recipe(method.paper(basis), RecipeOverrides(**overrides), basis)


@pytest.mark.parametrize(
    ("method", "epochs", "rate", "milestones", "nesterov", "decay"),
    [
        (manipulations, 105, 0.1, [30, 60, 90, 100], False, 1e-4),
        (linear, 28, 0.01, [8, 16, 24], True, 5e-4),
        (finetune, 105, 0.1, [30, 60, 90, 100], True, 0),
    ],
)
def test_paper_recipes_follow_torchs_multistep_schedule(method, epochs, rate, milestones, nesterov, decay):
    recipe = paper_recipe(method, batch_size=512)
    network = Network("resnet18", 2)
    (optimizer,) = make_optimizers(network, recipe, torch.float32)
    weights, vectors = optimizer.param_groups
    assert (recipe.epochs, weights["lr"], weights["momentum"], weights["nesterov"]) == (epochs, 2 * rate, 0.9, nesterov)
    assert (weights["weight_decay"], vectors["weight_decay"]) == (decay, 0)
    assert any(each is network.backbone.bn1.weight for each in vectors["params"])
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3 * milestone for milestone in milestones])
    for step in range(3 * epochs):
        assert recipe.learning_rate * recipe.rate_factor(step, 3 * epochs) == pytest.approx(weights["lr"])
        optimizer.step()
        schedule.step()


def test_milestones_scale_with_epochs():
    recipe = paper_recipe(epochs=21)
    assert [len(list(run)) for _, run in groupby(recipe.rate_factor(step, 21) for step in range(21))] == [6, 6, 6, 2, 1]


def test_crops_grow_to_the_full_size():
    recipe = paper_recipe(start_size=96)
    assert [size for size, _ in groupby(recipe.size_at(step, 100) for step in range(100))] == [96, 160, 224]


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (32, 8, 1, 1)])
def test_muon_steps_along_the_orthogonal_factor_of_the_gradient(shape):
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.zeros(shape).to(memory_format=torch.channels_last)) for _ in range(2)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    Muon(weights, 1.0, torch.float32).step()
    for weight in weights:
        u, _, vh = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
        assert torch.cosine_similarity(-weight.flatten(), (u @ vh).flatten(), 0) > 0.97
