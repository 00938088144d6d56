"""CUDA graphs replay recorded addresses, so what can go wrong is a stale or overwritten input, loss or gradient."""

import copy
import gc

import pytest
import torch

from cgfast.train import compiling, launch
from cgfast.train.descent import make_stepper, training_loader, validation_loader
from cgfast.train.request import make_request
from cgfast.train.validation import validate
from tests.helpers import STAND_IN, TINY

pytestmark = pytest.mark.gpu
SETTINGS = TINY | {"model": "timm:test_resnet", "device": "cuda", "epochs": 3}


def plan_of(stage, **keywords):
    with launch.dry_run(make_request(stage, **keywords)) as dry_run:
        return dry_run.first.plan


def values_of(stepper):
    """Weights, BatchNorm's statistics, and MoCo's teacher and queue."""
    return torch.cat([each.flatten() for each in stepper.objective.state_dict().values() if each.is_floating_point()])


def differences_from_eager(stage, **keywords):
    """Of each step's loss and update, relatively. Each starts from the eager state, as training amplifies rounding."""
    plan = plan_of(stage, **keywords, compile="off")
    eager, graphs = make_stepper(plan), make_stepper(plan_of(stage, **keywords, compile="graphs"))
    batches = training_loader(plan).steps(0, plan.steps, lambda step: plan.recipe.size_at(step, plan.steps))
    losses, updates = [], []
    for step, batch in enumerate(batches):
        graphs.restore(copy.deepcopy(eager.state(step, 0)))
        before = values_of(eager)
        graphs(batch, step)
        eager(batch, step)
        losses.append(abs(graphs.tally.collect().loss / eager.tally.collect().loss - 1))
        updates.append(((values_of(graphs) - values_of(eager)).norm() / (values_of(eager) - before).norm()).item())
        if plan.validation and step % 3 == 2:
            validate(graphs.objective, validation_loader(plan, plan.validation), plan.stepping, step)
    assert graph_pool_bytes()
    graphs.close()
    return losses, updates


def graph_pool_bytes():
    gc.collect()
    torch.cuda.empty_cache()
    return sum(each["total_size"] for each in torch.cuda.memory_snapshot() if any(each["segment_pool_id"]))


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"start_size": 24}, id="growing"),
        pytest.param(
            {"method": "moco", "head_width": 32},
            id="moco",
            marks=pytest.mark.skipif(bool(STAND_IN), reason="the stand-in driver takes minutes over it"),
        ),
    ],
)
def test_each_step_matches_eager(settings, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    keywords = SETTINGS | settings | {"schedule": "cycle", "learning_rate": 0.05}
    losses, updates = differences_from_eager("pretext", data=str(toy / "train.beton"), out=str(tmp_path), **keywords)
    assert max(losses) < 1e-4 and max(updates) < 1e-2, (losses, updates)


def test_a_run_carries_on_with_graphs_and_gives_their_memory_back(cli, toy, tmp_path, monkeypatch):
    held, release = [], compiling.Compiled.release_graphs
    monkeypatch.setattr(
        compiling.Compiled, "release_graphs", lambda self: held.append(graph_pool_bytes()) or release(self)
    )
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    command = "train", "pretext", "--data", toy / "train.beton", "--out", tmp_path, *flags
    cli(*command, "--max-steps", 2)
    assert not held
    assert "resuming at step 2" in cli(*command, "--compile", "graphs").err
    assert held[-1] > 0 and graph_pool_bytes() == 0
