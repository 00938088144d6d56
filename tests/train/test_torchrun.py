"""Several processes, signals and kills, with the real torchrun on loopback."""

import copy
import os
import signal
import socket
import time

import psutil
import pytest
import torch
from torch.distributed.run import get_args_parser

from cgfast import CgfastError
from cgfast.cli.commands import flag
from cgfast.cli.train import Train
from cgfast.keywords import keyword_types
from cgfast.machine import cores
from cgfast.models.network import Network
from cgfast.runs.checkpoint import load_checkpoint
from cgfast.runs.folder import RunFolder
from cgfast.runs.metrics import read_metrics
from cgfast.train.ranks import _own_device
from cgfast.train.sync_bn import synchronise_batch_norm
from tests.helpers import SMALL, equal, finish, python, torchrun, weights


def command(toy, out, *more):
    return "pretext", "--data", toy / "train.beton", "--out", out, *SMALL, "--batch-size", 14, "--log-every", 1, *more


def wait_for_step(process, run, step):
    deadline = time.monotonic() + 200
    while not any(row["step"] >= step for row in read_metrics(RunFolder(run))):
        assert process.poll() is None and time.monotonic() < deadline, finish(process)
        time.sleep(0.02)


def assert_same_run(a, b):
    assert equal(weights(a), weights(b))
    assert [(row["step"], row["loss"]) for row in read_metrics(RunFolder(a))] == [
        (row["step"], row["loss"]) for row in read_metrics(RunFolder(b))
    ]


def test_every_flag_passes_torchruns_parser():
    names = keyword_types(Train)
    assert len(names) > 30
    for name in names:
        words = ["pretext", flag(name), "1"]
        assert get_args_parser().parse_args(["-m", "cgfast.train", *words]).training_script_args == words


def test_synchronising_batch_norm_keeps_the_activations_that_timm_puts_in_it():
    torch.manual_seed(0)
    plain = torch.nn.ModuleList([Network("timm:mobilenetv3_small_050", 2)])
    synchronise_batch_norm(shared := copy.deepcopy(plain), torch.device("cpu"))
    images = torch.randn(4, 3, 64, 64)
    assert torch.allclose(shared[0](images), plain[0](images), atol=1e-3)


@pytest.mark.full
def test_ranks_train_the_same_model_as_one_process(toy, tmp_path, cli):
    """Uneven shares (7 and 6), synchronised BatchNorm, and 3 validation photos over 2 ranks."""
    flags = "--batch-size", 13, "--epochs", 2, "--sync-bn", "--max-steps", 1
    finish(torchrun(2, *command(toy, tmp_path / "two", *flags)))
    cli("train", *command(toy, tmp_path / "one", *flags))
    one, two = weights(tmp_path / "one"), weights(tmp_path / "two")
    assert all(torch.allclose(one[key], two[key], atol=1e-4) for key in one)
    (alone,), (together,) = (read_metrics(RunFolder(tmp_path / name)) for name in ("one", "two"))
    assert [together[key] for key in ("loss", "val_loss")] == pytest.approx(
        [alone[key] for key in ("loss", "val_loss")], abs=1e-4
    )
    assert "resuming at step 1" in cli("train", *command(toy, tmp_path / "two", *flags[:-2])).err


@pytest.mark.full
@pytest.mark.parametrize("ranks", [1, 3])  # two are killed in the next test
def test_signals_and_kills_lose_nothing(toy, tmp_path, ranks):
    def start(out, *more):
        words = command(toy, out, "--epochs", 8, *more)
        if ranks > 1:
            return torchrun(ranks, *words)
        return python("-m", "cgfast", "train", *words, without=["OMP_NUM_THREADS"])  # on every core

    finish(start(tmp_path / "whole"))
    run = tmp_path / "broken"
    for step, number in ((3, signal.SIGTERM), (7, signal.SIGINT)):
        wait_for_step(process := start(run), run, step)
        process.send_signal(number)
        assert "stopped and saved" in finish(process, succeeds=False)
        assert load_checkpoint(run / "checkpoint.pt").step == read_metrics(RunFolder(run))[-1]["step"] >= step
    wait_for_step(process := start(run, "--checkpoint-minutes", 0), run, 12)  # so it dies while saving
    for each in [*psutil.Process(process.pid).children(), process]:
        each.kill()
    finish(process, succeeds=False)
    finish(start(run))
    assert_same_run(tmp_path / "whole", run)
    assert not list(run.glob(".*"))


@pytest.mark.full
def test_two_nodes_and_an_elastic_restart(toy, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    run = "-m", "torch.distributed.run"
    nodes = "--nnodes", 2, "--nproc-per-node", 1, "--master-addr", "127.0.0.1", "--master-port", port
    words = "-m", "cgfast.train", *command(toy, tmp_path / "nodes", "--epochs", 6)
    # Each node gets the threads of one of two ranks on a node, so that both runs round alike.
    half = sorted(os.sched_getaffinity(0))[: max(1, cores() // 2)]
    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, half)}
    for agent in [python(*run, *nodes, "--node-rank", rank, *words, **pinned) for rank in (0, 1)]:
        finish(agent)

    words = "-m", "cgfast.train", *command(toy, tmp_path / "elastic", "--epochs", 6)
    agent = python(*run, "--standalone", "--nproc-per-node", 2, "--max-restarts", 1, *words)
    wait_for_step(agent, tmp_path / "elastic", 4)
    psutil.Process(agent.pid).children()[-1].kill()
    assert "resuming at step" in finish(agent)
    assert_same_run(tmp_path / "nodes", tmp_path / "elastic")


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("flags", ["--sync-bn --compile off", "--compile on", "--method simclr --compile graphs"])
def test_nccl(toy, tmp_path, flags):
    finish(torchrun(2, *command(toy, tmp_path / "run", "--epochs", 2, "--device", "cuda", *flags.split())))
    assert read_metrics(RunFolder(tmp_path / "run"))[-1]["step"] == 4


@pytest.mark.parametrize(
    ("name", "ranks", "expected"),
    [
        ("cuda", 2, "cuda:1"),
        ("auto", 2, "cuda:1"),
        ("cpu", 2, "cpu"),
        ("cuda:0", 1, "cuda:0"),
        ("cuda:0", 2, "would put all 2 ranks of this machine on one GPU"),
        ("cuda", 3, "3 ranks for 2 GPU"),
    ],
)
def test_no_two_ranks_share_a_gpu(monkeypatch, name, ranks, expected):
    """As the last of a machine's ranks, which has two GPUs."""
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    monkeypatch.setenv("LOCAL_RANK", str(ranks - 1))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("cgfast.train.ranks.resolve_device", lambda name: torch.device(name.replace("auto", "cuda")))
    if " " in expected:
        with pytest.raises(CgfastError, match=expected):
            _own_device(name)
    else:
        assert _own_device(name) == torch.device(expected)
