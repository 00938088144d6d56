"""Damage to what a run stores is found and named, and stands in the way of nothing that can do without it."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import cgfast
from cgfast import CgfastError, Detector
from cgfast.runs.checkpoint import load_checkpoint
from cgfast.runs.model_file import read_model, save_model
from tests.helpers import TINY, contents, equal, picture, weights, write


def train(toy, out, **keywords):
    return cgfast.train.finetune(
        toy / "train.beton", out, **TINY | {"init": "scratch", "recipe": "paper", "epochs": 1} | keywords
    )


@pytest.fixture(scope="module")
def stored(toy, tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    train(toy, root / "finished")
    train(toy, root / "paused", max_steps=2, log_every=1)
    return root


@pytest.fixture
def paused(stored, tmp_path):
    return shutil.copytree(stored / "paused", tmp_path / "paused")


def zero_the_middle(data):
    return data[: len(data) // 2] + bytes(len(data) // 10) + data[len(data) // 2 + len(data) // 10 :]


DAMAGES = {
    "a line of metrics": ("metrics.jsonl", lambda data: b"\xff{]\n[1]\n" + data.replace(b'"loss": ', b'"loss": "', 1)),
    "half a config": ("config.json", lambda data: data[: len(data) // 2]),
    "a config of other types": ("config.json", lambda data: json.dumps(json.loads(data) | {"resolved": 5}).encode()),
    "a card": ("model.safetensors", lambda data: data.replace(b"classes", b"clazzes")),
    "a model cut short": ("model.safetensors", lambda data: data[:100]),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_run_resumes_past_damage_and_says_so(toy, stored, paused, caplog, damage):
    name, change = DAMAGES[damage]
    write(paused / name, change((paused / name).read_bytes()))
    with pytest.raises(CgfastError, match="`seed` was 0, now 1"):
        train(toy, paused, seed=1)
    assert equal(weights(train(toy, paused)), weights(stored / "finished"))
    assert f"{paused / name} is damaged" in caplog.text


def test_overwriting_needs_nothing_sound(toy, stored, paused):
    for path in paused.glob("*.*"):
        write(path, b"\xff\x00")
    with pytest.raises(CgfastError, match="restore it, or start again"):
        train(toy, paused)
    assert equal(weights(train(toy, paused, overwrite=True)), weights(stored / "finished"))


def test_a_checkpoint_with_a_hole_is_refused(toy, paused):
    write(paused / "checkpoint.pt", zero_the_middle((paused / "checkpoint.pt").read_bytes()))
    before = contents(paused)
    with pytest.raises(CgfastError, match=r"checkpoint\.pt is damaged"):
        train(toy, paused)
    assert contents(paused) == before


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_no_flipped_bit_changes_what_is_read(stored, tmp_path, place, bit):
    """A bit may lie in padding, or in a date."""

    def state(path):
        checkpoint = load_checkpoint(path)
        momenta = {key: own["momentum_buffer"] for key, own in checkpoint.optimizers[0]["state"].items()}
        return checkpoint.objective | momenta, checkpoint.identity

    for name, read in (("model.safetensors", read_model), ("checkpoint.pt", state))[: 1 + (bit == 0)]:
        data = bytearray((stored / "paused" / name).read_bytes())
        data[int(place**3 * len(data))] ^= 1 << bit  # more often in the header
        try:
            found = read(write(tmp_path / name, data))
        except CgfastError:
            continue
        tensors, facts = read(stored / "paused" / name)
        assert equal(found[0], tensors) and found[1] == facts


def test_a_weight_that_is_not_finite_gives_no_verdict(paused, toy, cli):
    path = paused / "model.safetensors"
    tensors, card = read_model(path)
    tensors["fc.weight"] = torch.full_like(tensors["fc.weight"], torch.nan)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    write(paused / "edited.safetensors", safetensors.torch.save(tensors, metadata))
    assert not cli("predict", paused / "edited.safetensors", toy / "test", fails="do not match their checksum").out
    save_model(path, tensors, card)
    with pytest.raises(CgfastError, match="not finite, so there is no verdict"):
        Detector.load(paused).predict(picture(0))


@pytest.mark.parametrize("stage", ["finetune", "linear"])
@pytest.mark.parametrize("folds", [None, 2])
def test_nothing_is_discarded_until_the_replacement_has_started(toy, paused, monkeypatch, stage, folds):
    before = contents(paused)
    monkeypatch.setattr("cgfast.models.network.Network.features", lambda *_: torch.empty(2**55))
    with pytest.raises(CgfastError, match="out of memory"):
        getattr(cgfast.train, stage)(toy / "val.beton", paused, init="scratch", folds=folds, overwrite=True, **TINY)
    with pytest.raises(CgfastError, match="FFCV cannot degrade"):
        train(toy, paused, loader="ffcv", degrade=True, folds=folds, overwrite=True)
    assert contents(paused) == before


def test_a_run_that_diverges_at_once_replaces_nothing(toy, paused):
    before = contents(paused)
    with pytest.raises(CgfastError, match="not finite"):
        train(toy, paused, learning_rate=1e30, overwrite=True)
    assert contents(paused) == before


def test_a_paused_run_takes_only_its_own_checkpoint(toy, paused, tmp_path):
    other = train(toy, tmp_path / "other", seed=5, max_steps=1).path
    shutil.copy(other / "checkpoint.pt", paused)
    with pytest.raises(CgfastError, match=r"is another run's \(`seed` was 5"):
        train(toy, paused)
    (paused / "checkpoint.pt").unlink()
    with pytest.raises(CgfastError, match="its checkpoint is missing"):
        train(toy, paused)


def test_a_threshold_is_set_only_on_the_runs_own_validation_images(detector_run, tmp_path):
    run = shutil.copytree(detector_run, tmp_path / "run")
    saved = dict(np.load(run / "validation.npz"))
    for arrays, message in (({"a": 1}, "is damaged"), (saved | {"labels": 1 - saved["labels"]}, "does not belong")):
        np.savez(run / "validation.npz", **arrays)
        with pytest.raises(CgfastError, match=message):
            Detector.load(run).predict(picture(0), false_alarm=0.2)


def test_folds_answer_for_a_damaged_config(toy, tmp_path):
    keywords = {"data": toy / "train.beton", "out": tmp_path, "init": "scratch"} | TINY
    first = cgfast.train.linear(folds=2, **keywords)
    write(tmp_path / "config.json", "{")
    with pytest.raises(CgfastError, match="`folds` was 2, now None"):
        cgfast.train.linear(**keywords)
    assert cgfast.train.linear(folds=2, **keywords) == first
