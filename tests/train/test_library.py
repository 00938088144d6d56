"""Training and evaluating from Python."""

import json
import logging
import os
import shutil
from dataclasses import fields

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cgfast
from cgfast import CgfastError, PretextTask, evaluate, manipulation, train
from cgfast.keywords import keyword_types
from cgfast.manipulations.definitions import Manipulation, Parameter
from cgfast.manipulations.description import describe, rebuild
from cgfast.manipulations.presets import PRESETS
from cgfast.manipulations.program import Primitive
from cgfast.train.request import make_request
from cgfast.train.settings import Settings
from tests.helpers import TINY, equal, finish, picture, python, weights, write


@pytest.mark.full
def test_the_functions_do_what_the_commands_do_and_leave_the_process_as_it_was(
    toy, tmp_path, cli, capsys, caplog, monkeypatch
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # so that training does change the threads
    data, task = cgfast.open_dataset(toy / "train.beton"), PretextTask("none,blur,noise")
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with caplog.at_level(logging.INFO, "cgfast"), torch.no_grad():
        backbone = train.pretext(data=data, out=tmp_path / "pre", task=task, epochs=np.int64(1), **TINY)
        run = train.linear([data], tmp_path / "cg", init=backbone, val_data=toy / "val", **TINY)
        again = train.linear([data], tmp_path / "cg", init=backbone, val_data=toy / "val", **TINY)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()
    scores = evaluate(run, data=cgfast.open_dataset(toy / "test.beton"))
    assert not capsys.readouterr().out and "already finished" in caplog.text and "--" not in caplog.text
    assert again == run and run.path == tmp_path / "cg"
    assert run.metrics["val_accuracy"] == evaluate(run, toy / "val").accuracy
    assert backbone.metrics == json.loads((tmp_path / "pre/metrics.jsonl").read_text())

    flags = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", value)]
    cli(
        "train",
        "pretext",
        "--data",
        toy / "train.beton",
        "--out",
        tmp_path / "cli",
        "--task",
        "none,blur,noise",
        "--epochs",
        1,
        *flags,
    )
    assert equal(weights(backbone), weights(tmp_path / "cli"))
    (printed,) = cli("evaluate", run.path, "--data", toy / "test.beton", "--json").objects
    assert printed == scores.as_json() and {*printed, "verdicts"} == {field.name for field in fields(scores)}


def test_folds_and_dry_runs_have_typed_results(toy, tmp_path):
    keywords = {"init": "scratch", "folds": 2} | TINY
    assert train.linear(toy / "train.beton", tmp_path / "cv", dry_run=True, **keywords).projection.samples_left == 32
    assert not (tmp_path / "cv").exists()
    scores = train.linear(toy / "train.beton", tmp_path / "cv", **keywords).cross_validation
    assert [fold.samples for fold in scores.folds] == [16, 16]
    assert scores.accuracy == pytest.approx(np.mean([fold.accuracy for fold in scores.folds]))


@pytest.mark.parametrize(
    "task", [*map(PretextTask, PRESETS), PretextTask({"a": "none", "b": ["blur", "gamma"]}, odds=[1, 3])]
)
def test_a_described_task_is_rebuilt_whole(task):
    images, seeds = torch.from_numpy(picture(0)).permute(2, 0, 1).expand(64, -1, -1, -1).contiguous(), torch.arange(64)
    rebuilt = rebuild(json.loads(json.dumps(describe(task))))
    assert rebuilt.classes == task.classes and all(map(torch.equal, rebuilt(images, seeds), task(images, seeds)))


def test_a_run_knows_its_task_by_ranges_and_by_what_its_functions_compute(toy, tmp_path):
    def task(std=(5, 9), pivot=128):
        own = Manipulation(
            "mine", Primitive.TABLE, (Parameter("factor", (2, 3)),), lambda p, x: pivot + p[:, :1, None] * (x - pivot)
        )
        return PretextTask(["none", manipulation("noise", std=std), own])

    run = train.pretext(toy / "train.beton", tmp_path, task=task(), max_steps=1, **TINY)
    for other in (task(std=(5, 10)), task(pivot=100)):
        with pytest.raises(CgfastError, match="`task` was another"):
            train.pretext(toy / "train.beton", tmp_path, task=other, **TINY)
        with pytest.raises(CgfastError, match="is not the PretextTask"):
            evaluate(run, toy / "test.beton", task=other)
    with pytest.raises(CgfastError, match="'mine' was defined in Python"):
        evaluate(run, toy / "test.beton")
    assert list(evaluate(run, toy / "test.beton", task=task()).by_class) == ["none", "noise", "mine"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data, out: train.pretext(out=out), "`data` is required"),
        (lambda data, out: train.pretext(data), "`out` is required"),
        (lambda data, out: train.pretext(data, out, 3), "too many"),
        (lambda data, out: train.pretext(5, out), "`data` cannot be 5"),
        (lambda data, out: train.pretext(data, out, epoch=3), "did you mean epochs"),
        (lambda data, out: train.pretext(data, out, stage="linear"), "unknown setting 'stage'"),
        (lambda data, out: train.pretext(data, out, epochs="3"), "`epochs` cannot be '3'"),
        (lambda data, out: train.pretext(data, out, task=5), "a task is"),
        (lambda data, out: train.pretext(data, out, task=["none", 3]), "`task`: expected a manipulation"),
        (lambda data, out: train.linear(data, out, init=torch.nn.ReLU()), "`init` cannot be"),
        (lambda data, out: evaluate(data=data), "run"),
        (lambda data, out: evaluate(None, data), "`run` cannot be None"),
        (lambda data, out: evaluate(out, data, false_alarm=5), "`false_alarm` cannot be 5"),
    ],
)
def test_a_wrong_argument_is_named(toy, tmp_path, call, message):
    with pytest.raises(CgfastError, match=message):
        call(toy / "train.beton", tmp_path / "run")


@given(
    st.sampled_from([*keyword_types(Settings), "val_data", "overwrite"]),
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.lists(st.integers()),
)
def test_any_value_of_any_keyword_is_taken_or_refused_by_name(name, value):
    try:
        make_request("pretext", data="data", out="out", **{name: value})
    except CgfastError as error:
        assert f"`{name}`" in str(error) or value == []


def test_a_class_name_need_not_be_utf_8(toy, tmp_path, cli):
    odd = os.fsdecode(b"caf\xe9 $")
    for split in ("train", "test"):
        shutil.copytree(toy / split / "cg", tmp_path / split / odd)
        shutil.copytree(toy / split / "photo", tmp_path / split / "photo")
    with pytest.raises(CgfastError, match="choose another `out`"):
        train.finetune(tmp_path / "train", tmp_path / odd, init="scratch", **TINY)
    run = train.finetune(tmp_path / "train", tmp_path / "run", init="scratch", recipe="paper", epochs=1, **TINY)
    assert list(run.metrics["accuracy_by_class"]) == [odd, "photo"]
    assert r"caf\udce9" in cli("evaluate", run.path, "--data", tmp_path / "test", "--report", tmp_path / "r.html").out


TWICE = """
import sys, torch.distributed as dist, cgfast
data, out = sys.argv[1:]
keywords = {keywords!r}
first = cgfast.train.pretext(data + "/val.beton", out + "/pre", epochs=1, **keywords)
second = cgfast.train.finetune(data + "/train.beton", out + "/cg", init=first, epochs=1, **keywords)
assert not dist.is_initialized()
dist.init_process_group("gloo")
third = cgfast.train.linear(data + "/train.beton", out + "/cv", init=first, folds=2, **keywords)
results = [None, None]
dist.all_gather_object(results, (second, third, cgfast.evaluate(second, data + "/test.beton").samples))
assert results[0] == results[1] and results[0][2] == 16 and second.metrics["step"] == 4
dist.destroy_process_group()
"""


@pytest.mark.full
def test_several_calls_under_torchrun(toy, tmp_path):
    script = write(tmp_path / "script.py", TWICE.format(keywords=TINY))
    finish(python("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, script, toy, tmp_path))
    assert json.loads((tmp_path / "cg/config.json").read_text())["resolved"]["ranks"] == 2
