"""Dividing by a manifest's column: no value, group or copy lies on both sides."""

import json
import shutil

import numpy as np
import pytest

import cgfast
from cgfast import CgfastError
from cgfast.baselines.extractors import Texture
from cgfast.data.folds import Scheme
from cgfast.data.splits import group_numbers, partition
from cgfast.data.subsets import Subset
from tests.helpers import write


@pytest.fixture(scope="module")
def manifest(toy, tmp_path_factory):
    """Each class has 20 images of five sources. Only renders have a renderer."""
    rows = [
        f"{file},{file.parent.name},s{n // 4},{'xy'[n % 2] * (n < 20)},{file.parent.name},"
        for n, file in enumerate(sorted((toy / "val").glob("*/*")))
    ]
    return write(tmp_path_factory.mktemp("folds") / "m.csv", "\n".join(["path,label,Source,renderer,kind,note", *rows]))


@pytest.fixture(scope="module")
def images(manifest):
    return Subset.whole(cgfast.open_dataset(manifest))


@pytest.fixture
def quick_features(monkeypatch):
    monkeypatch.setattr(Texture, "views", lambda _, pixels: np.tile(pixels.mean((0, 1)), (1, 16)))


def test_units_follow_chains_of_values_groups_and_copies(toy, tmp_path):
    files = sorted((toy / "val/cg").iterdir())[:7]
    files.append(shutil.copy(files[3], tmp_path / "copy.png"))
    cells = ["g,a", ",A", "g,b", ",b", ",", ",", ",c", ",c"]
    rows = [f"{file},cg,{own}" for file, own in zip(files, cells, strict=True)]
    images = Subset.whole(cgfast.open_dataset(write(tmp_path / "m.csv", "\n".join(["path,label,group,source", *rows]))))
    assert images.units("source").tolist() == [0, 0, 0, 0, 4, 5, 0, 0]
    assert images.take(np.array([7, 5])).units("source").tolist() == [0, 5]
    assert np.array_equal(images.units(None), images.group_numbers)


@pytest.mark.parametrize(("way", "tested"), [({"folds": 5}, [4] * 5), ({"split": 0.6}, [8])])
def test_no_source_lies_on_both_sides(images, way, tested):
    folds = Scheme(**way, group_by="SOURCE").divide(images, seed=1)
    assert [np.bincount(fold.test.labels).tolist() for fold in folds] == [[count, count] for count in tested]
    for fold in folds:
        assert len(fold.train) + len(fold.test) == 40
        assert not set(fold.train.column("source", "by")) & set(fold.test.column("source", "by"))


def test_images_without_a_value_are_dealt_singly(images):
    for fold in Scheme(folds=2, group_by="renderer").divide(images, seed=0):
        assert np.bincount(fold.test.labels).tolist() == [10, 10]
        assert len(set(fold.test.column("renderer", "by")) - {""}) == 1


def test_folds_of_many_sources_are_balanced_by_class(shared):
    path = shared / "data/many-sources/manifest.csv"
    if not path.exists():
        pytest.skip("needs many-sources")
    table = np.genfromtxt(path, str, delimiter=",", skip_header=1)
    labels, units = table[:, 1] == "cg", group_numbers(len(table), table[:, 3].tolist())
    for seed in range(10):
        homes = partition(labels, units, [1] * 5, seed)
        for own in (labels, ~labels):
            assert np.bincount(homes[own]) == pytest.approx([own.sum() / 5] * 5, rel=0.08)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"folds": 2, "group_by": "sorce"},
            "unknown `group_by` column 'sorce'; choose from kind, note, renderer, source",
        ),
        ({"folds": 6, "group_by": "source"}, "too few values of 'source' for 6 folds: no class has more than 5"),
        ({"folds": 2, "group_by": "kind"}, "all of 'cg' has one"),
        ({"folds": 2, "group_by": "note"}, "'note' is empty"),
        ({"group_by": "source"}, "add `folds=5`"),
        ({"hold_out": "source", "group_by": "source"}, "`group_by` goes with `folds`"),
        ({"hold_out": "source", "folds": 2}, "one of `folds` and `hold_out`"),
    ],
)
def test_what_cannot_be_divided_is_refused(images, keywords, message):
    with pytest.raises(CgfastError, match=message):
        Scheme(**keywords).divide(images, seed=0)


@pytest.mark.parametrize(
    ("flags", "protocols", "samples"),
    [
        ("--group-by source", ["50:50 by source", "70:30 by source", "80:20 by source"], 8),
        ("--hold-out renderer", ["each renderer"], 40),
    ],
)
@pytest.mark.usefixtures("quick_features")
def test_baselines_divide_by_a_column(manifest, tmp_path, cli, monkeypatch, flags, protocols, samples):
    monkeypatch.setattr("cgfast.study.baseline.COMBINATIONS", ["colour"])
    words = "baseline", "texture", manifest, "--out", tmp_path, "--classifier", "knn", "--json"
    rows = cli(*words, *flags.split()).objects[0]["rows"]
    assert [row["protocol"] for row in rows] == protocols and rows[-1]["samples"] == samples


@pytest.mark.usefixtures("quick_features")
def test_studies_divide_by_a_column(manifest, tmp_path, cli):
    text = f"""
        methods.colour = {{ baseline = "texture", features = "colour", classifier = "knn" }}
        datasets.toy.data = "{manifest}"
        protocols.groups = {{ folds = 5 }}
        protocols.sources = {{ folds = 5, group-by = "source" }}
        protocols.split = {{ split = 0.8, group_by = "source" }}
        protocols.each = {{ hold_out = "source" }}
    """
    cli("study", write(tmp_path / "s.toml", text), "--out", tmp_path)
    results = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("cells/*/results.json"))]
    assert [each["samples"] for each in results] == [40, 40, 40, 8]
    write(tmp_path / "s.toml", text + 'defaults.group_by = "source"')
    cli("study", tmp_path / "s.toml", "--out", tmp_path, fails="give it in a protocol")
