import csv
import json

import numpy as np
import pytest

from cgfast.study import planner
from cgfast.study.spec import Study
from tests.helpers import ROOT, write

STUDY = """
title = "A <b> & 50% study"
seeds = [0, 1]
[defaults]
model = "resnet18"
size = 32
precision = "fp32"
[methods.our_task]
pretrain = {{ data = "{toy}/val.beton", epochs = 1, batch-size = 16 }}
[methods.colour]
baseline = "texture"
features = "colour"
classifier = "knn"
protocols = ["all"]
[datasets.toy]
train = "{toy}/train.beton"
test = "{toy}/test.beton"
[protocols.all]
stage = "linear"
[protocols.half]
stage = "linear"
fraction = 0.5
[published.all]
our_task = {{ toy = 92.5 }}
"""


@pytest.fixture
def study(toy, tmp_path, cli):
    def run(*flags, change=("", ""), **options):
        path = write(tmp_path / "s.toml", STUDY.format(toy=toy).replace(*change))
        return cli("study", path, "--out", tmp_path / "out", *flags, **options)

    return run


def test_a_study_shares_skips_survives_and_tabulates(study, tmp_path, monkeypatch):
    out = tmp_path / "out"
    assert "(n=1) (published 92.5)" in study("--cell", 0).out
    with monkeypatch.context() as patch:
        patch.setattr("cgfast.study.baseline.fit_subset", lambda *_: 1 / 0)
        assert study(fails="2 cell(s) failed").err.count("pretext, recipe") == 1
    assert study("--list").out.count("finished") == 4
    last = study()
    assert last.err.count("cell ") == 2 and "recipe" not in last.err and len(list((out / "pretrained").iterdir())) == 2

    rows = list(csv.DictReader((out / "s-results.csv").read_text().splitlines()))
    scores = [
        100 * json.loads(path.read_text())["accuracy"] for path in out.glob("cells/our_task-toy-half-*/results.json")
    ]
    assert [row["seeds"] for row in rows] == ["2"] * 3 and rows[1]["sampling"] == "50% of the labels, sampled by group"
    assert (float(rows[1]["mean"]), float(rows[1]["std"])) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert r"\<b\>" in (out / "s-results.md").read_text() and r"our\_task & " in (out / "s-results.tex").read_text()
    assert study("--list", change=("fraction = 0.5", "fraction = 0.6")).out.count("finished") == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "sedes", "unknown setting 'sedes'; did you mean seeds?"),
        ("[0, 1]", "[0, 1", "not TOML"),
        ("size = 32", 'size = "32"', "[defaults]: --size cannot be '32': expected int"),
        ("fraction = 0.5", "fraction = 50", "[protocols.half]: --fraction cannot be 50"),
        ("fraction = 0.5", "folds = 5", "train and test need one with none of them"),
        ("batch-size = 16", "batch-size = 500", "larger than the 36 training images"),
        ("epochs = 1", 'method = "simclrr"', "--method cannot be 'simclrr': choose from"),
        ('"resnet18"', '"resnet81"', "unknown model"),
        ('"knn"', '"forest"', "unknown classifier"),
        ('"colour"\n', '"color"\n', "unknown texture feature"),
        ("[methods.colour]", '[methods.colour]\ninit = ""', "--init cannot be ''"),
        ('"knn"', '"knn"\ninit = "timm:resnet18"', "takes neither init nor pretrain"),
        ("test.beton", "tset.beton", "does not exist"),
        ("test.beton", "train", "were in the training set"),
        ("our_task = {", "ours = {", "[published]: unknown method"),
    ],
)
def test_mistakes_are_reported_before_anything_trains(study, tmp_path, old, new, message):
    study(change=(old, new), fails=message)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("path", sorted((ROOT / "studies").glob("*.toml")), ids=lambda path: path.stem)
def test_the_shipped_studies_are_sound(path, toy, tmp_path, cli, monkeypatch):
    """Every cell plans, with toy images and random weights standing in for the real ones."""
    study, opened = Study(path), planner.open_dataset
    assert set(study.published) <= {(cell.method, cell.dataset, cell.protocol) for cell in study.cells()}
    monkeypatch.setattr(
        planner, "open_dataset", lambda _, split: opened(toy / f"{'test' if split == 'test' else 'val'}.beton")
    )
    monkeypatch.setattr(planner._Planner, "_locate_init", lambda *_: "scratch")
    monkeypatch.setattr("cgfast.train.planning.check_batch", lambda *_: None)
    assert len(cli("study", path, "--out", tmp_path, "--list").out.splitlines()) == 1 + len(study.cells())
