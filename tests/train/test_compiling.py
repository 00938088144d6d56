from functools import partial

import pytest
import torch
from torch import nn

from cgfast.train import compiling
from cgfast.train.compiling import Compiled, choose_preparation
from cgfast.train.objective import Objective
from cgfast.train.plan import Stepping
from cgfast.train.planning import choose_compiling
from cgfast.train.ranks import Ranks
from cgfast.train.recipes import Recipe
from cgfast.train.settings import Computing
from tests.helpers import SMALL


class Telling(nn.Module):
    def forward(self, values):
        return values + torch.compiler.is_compiling()


@pytest.fixture
def without_code_generation(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))


def test_every_model_of_a_process_is_compiled(without_code_generation):
    limit = torch._dynamo.config.recompile_limit
    assert all(Compiled(Telling(), False, pytest.fail)(torch.zeros(width)).all() for width in range(2, limit + 5))
    assert torch._dynamo.config.recompile_limit == limit and not torch._dynamo.config.suppress_errors


def test_a_failure_to_compile_is_told_once(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda *_: 1 / 0))
    said = []
    model = Compiled(Telling(), False, said.append)
    assert not model(torch.zeros(2)).any() and not model(torch.zeros(3)).any()
    assert len(said) == 1 and "going on without it" in said[0]


def test_a_fault_of_the_model_is_not_blamed_on_compiling(without_code_generation):
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        Compiled(nn.Linear(3, 3), False, pytest.fail)(torch.zeros(1, 2))


@pytest.mark.parametrize(
    ("settings", "device", "crops", "mode"),
    [
        ({}, "cuda", 13_000_000, "graphs"),
        ({"ranks": 2}, "cuda", 13_000_000, "on"),
        ({"accumulate": 2}, "cuda", 13_000_000, "on"),
        ({}, "cuda", 20_000, "off"),
        ({}, "cpu", 13_000_000, "off"),
        ({"sync_bn": True, "ranks": 2}, "cuda", 13_000_000, "off"),
        ({"compile": "graphs", "ranks": 2}, "cuda", 10, "graphs"),
    ],
)
def test_auto_compiles_only_long_runs_on_cuda(settings, device, crops, mode):
    ranks, steps = Ranks(torch.device(device), count=settings.get("ranks", 1)), crops // 10
    recipe = Recipe(epochs=1, optimizer="sgd", learning_rate=1, batch_size=10, sync_bn=settings.get("sync_bn", False))
    passes = settings.get("accumulate", 1)
    compiles = choose_compiling(Computing(compile=settings.get("compile", "auto"), accumulate=passes), recipe, ranks)
    stepping = Stepping(
        ranks=ranks, dtype=torch.float32, seed=0, steps=steps, stop=steps, passes=passes, compile=compiles
    )
    assert choose_preparation(stepping, recipe, first_step=0).compile == mode


@pytest.mark.parametrize("mode", ["on", "off"])
def test_the_flag_decides_whether_the_steps_run_through_a_compiled_graph(cli, toy, tmp_path, monkeypatch, mode):
    convolutions_run = []

    def backend(graph, _):
        convolutions = sum("conv2d" in str(node.target) for node in graph.graph.nodes)
        return lambda *inputs: convolutions_run.append(convolutions) or graph(*inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    flags = "--batch-size", 8, "--max-steps", 2, "--compile", mode
    said = cli("train", "pretext", "--data", toy / "train.beton", "--out", tmp_path, *SMALL, *flags).err
    assert convolutions_run == ([20, 20] if mode == "on" else []) and "going on without" not in said


def test_only_the_steps_of_a_run_with_enough_left_make_cudnn_search(cli, toy, tmp_path, monkeypatch):
    seen, forward = set(), Objective.forward

    def watched(self, *inputs):
        seen.add((self.training, torch.backends.cudnn.benchmark))
        return forward(self, *inputs)

    monkeypatch.setattr(Objective, "forward", watched)
    monkeypatch.setattr(compiling, "PIXELS_TO_SEARCH", 2 * 8 * 32**2)
    for stop, searches in ((2, True), (3, False)):
        seen.clear()
        cli(
            "train",
            "pretext",
            "--data",
            toy / "train.beton",
            "--out",
            tmp_path,
            *SMALL,
            "--batch-size",
            8,
            "--max-steps",
            stop,
        )
        assert seen == {(True, searches), (False, False)} and not torch.backends.cudnn.benchmark


def test_a_backward_pass_that_does_not_compile_names_the_flag(cli, toy, tmp_path, monkeypatch):
    """It is compiled when it first runs, too late to go on without."""

    def refuse(*_):
        raise torch._dynamo.exc.TorchDynamoException("no kernel image")

    monkeypatch.setattr(torch.Tensor, "backward", refuse)
    places = "--data", toy / "train.beton", "--out", tmp_path
    cli("train", "pretext", *places, *SMALL, fails="(no kernel image); add --compile off")
