"""The guard against testing on training images, along chains of runs."""

import shutil

import pytest

from cgfast import CgfastError, evaluate, train
from tests.helpers import TINY, write


@pytest.fixture(scope="module")
def first(toy, tmp_path_factory):
    return train.linear(toy / "train.beton", tmp_path_factory.mktemp("first"), init="scratch", **TINY).path


@pytest.fixture(scope="module")
def second(toy, first, tmp_path_factory):
    return train.pretext(toy / "test.beton", tmp_path_factory.mktemp("second"), init=first, max_steps=1, **TINY).path


def test_labelled_images_are_remembered_through_a_pretext_run(toy, second, tmp_path):
    third = train.linear(toy / "val.beton", tmp_path / "third", init=second, **TINY)
    with pytest.raises(CgfastError, match="32 of the 32 test images were in the training set"):
        evaluate(third, toy / "train.beton")
    with pytest.raises(CgfastError, match="They were trained on by"):
        train.linear(toy / "train.beton", tmp_path / "folds", init=second, folds=2, **TINY)
    overlap = evaluate(third, toy / "test.beton").overlap
    assert (overlap.training_images, overlap.pretraining_images) == (0, 14)


@pytest.mark.parametrize("loss", ["missing", "damaged", "another's"])
def test_a_lost_record_is_inherited(toy, first, second, tmp_path, loss):
    start = shutil.copytree(second, tmp_path / "start")
    (start / "seen.npz").unlink()
    if loss != "missing":
        write(start / "seen.npz", b"PK" if loss == "damaged" else (first / "seen.npz").read_bytes())
    run = train.linear(toy / "val.beton", tmp_path / "run", init=start, **TINY)
    with pytest.raises(CgfastError, match="overlap cannot be checked"):
        evaluate(run, toy / "train.beton")
    assert evaluate(run, toy / "train.beton", allow_seen=True).overlap is None
    with pytest.raises(CgfastError, match="is lost"):
        train.linear(toy / "train.beton", tmp_path / "folds", init=start, folds=2, **TINY)


def test_a_backbone_that_never_saw_labels_can_be_shared_alone(toy, tmp_path):
    backbone = train.pretext(toy / "val.beton", tmp_path / "pre", max_steps=1, **TINY).path / "model.safetensors"
    run = train.linear(toy / "train.beton", tmp_path / "run", init=shutil.copy(backbone, tmp_path), **TINY)
    assert evaluate(run, toy / "test.beton").overlap.training_images == 0


def test_one_long_group_name_takes_no_room(toy, tmp_path):
    def manifest(name, files):
        rows = [
            f"{file},{file.parent.name},{'x' * 100_000 if number == 0 else name + str(number)}"
            for number, file in enumerate(files)
        ]
        return write(tmp_path / f"{name}.csv", "\n".join(["path,label,group", *rows]))

    run = train.linear(manifest("a", (toy / "train").glob("*/*")), tmp_path / "run", init="scratch", **TINY)
    assert (run.path / "seen.npz").stat().st_size < 5000
    with pytest.raises(CgfastError, match="1 of the 16 test images belong to groups"):
        evaluate(run, manifest("b", (toy / "test").glob("*/*")))
