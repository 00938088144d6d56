"""Runs and studies on loose images that were started when only exact copies formed a group."""

import numpy as np
import pytest

from cgfast.data import copies, dataset
from cgfast.study import version_1
from tests.helpers import SMALL, encode, picture, write

STUDY = """
seeds = [0]
[methods.colour]
baseline = "texture"
features = "colour"
classifier = "knn"
[datasets.loose]
data = "set"
[protocols.two]
folds = 2
"""


@pytest.fixture
def source(tmp_path):
    for n in range(40):
        write(tmp_path / f"set/{'ab'[n // 20]}/{n}.png", encode(picture(n // 2) + np.uint8(n % 2), "PNG"))
    return tmp_path / "set"


def as_in_release_0_2(patch):
    patch.setattr(dataset, "copy_numbers", lambda digests, _: copies.copy_numbers(digests, None))


@pytest.mark.parametrize("flags", [("--fraction", 0.5), ("--folds", 2)])
def test_a_run_keeps_its_images(source, tmp_path, cli, monkeypatch, flags):
    command = "train", "linear", "--init", "scratch", "--data", source, "--out", tmp_path / "run", *SMALL, *flags
    with monkeypatch.context() as patch:
        as_in_release_0_2(patch)
        cli(*command)
    configs = {path: path.read_text() for path in (tmp_path / "run").rglob("config.json")}
    said = cli(*command)
    assert "already finished" in said.out + said.err
    cli(*command, "--overwrite")
    assert any(
        path.read_text().partition("identity")[2] != text.partition("identity")[2] for path, text in configs.items()
    )


@pytest.mark.full
def test_a_study_keeps_its_cells(source, tmp_path, cli, monkeypatch):
    study, names, cell_name = write(tmp_path / "study.toml", STUDY), [], version_1.cell_name
    with monkeypatch.context() as patch:
        as_in_release_0_2(patch)
        cli("study", study, "--out", tmp_path / "old")
        patch.setattr(version_1, "cell_name", lambda *facts: names.append(cell_name(*facts)) or names[-1])
        cli("study", study, "--out", tmp_path / "old", "--list")
    assert "finished" not in cli("study", study, "--out", tmp_path / "old", "--list").out

    (folder,) = (tmp_path / "old/cells").iterdir()
    (folder / "identity.json").unlink()
    folder.rename(folder.with_name(names[0]))
    for _ in range(2):  # by its name, then by the identity that it is given
        assert "cell 0" not in cli("study", study, "--out", tmp_path / "old").err
