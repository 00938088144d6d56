"""Which level of folders is the class, the split and the source."""

import shutil
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cgfast
from cgfast.data.sources.find import find_images
from cgfast.data.sources.guess_layout import guess_layout
from cgfast.data.sources.source import SourceOptions
from cgfast.evaluation.calibration import find_photo_class
from tests.helpers import encode, picture, write, write_classes


def read(root, folders, **options):
    """{folder: "label split source"}, with - for none."""
    for folder in folders:
        write(root / folder / "a.png", b"")
    entries = find_images(root, SourceOptions(**options)).entries
    values = {
        each.path[: -len("/a.png")]: (each.label, each.split, (each.columns or {}).get("source")) for each in entries
    }
    return {folder: " ".join(value or "-" for value in own) for folder, own in values.items()}


LAYOUTS = {
    "sources above classes, at two depths": {
        "gaugan/0_real": "0_real - gaugan",
        "gaugan/1_fake": "1_fake - gaugan",
        "deepfake/0_real": "0_real - deepfake",
        "deepfake/1_fake": "1_fake - deepfake",
        "stylegan/train/0_real": "0_real - stylegan",
        "stylegan/horse/1_fake": "1_fake - stylegan",
    },
    "source, split, class": {
        "glide/train/ai": "ai train glide",
        "glide/val/nature": "nature val glide",
        "vqdm/imagenet_ai_0419/train/nature": "nature train vqdm",
    },
    "split, source, class": {"train/sd/real": "real train sd", "test/mj/fake": "fake test mj"},
    "class, split": {"cats/Training": "cats train -", "cats/valid": "cats val -", "dogs/Training": "dogs train -"},
    "class, source, split": {
        "cg/vray/train": "cg train -",
        "cg/vray/test": "cg test -",
        "photo/raise/test": "photo test -",
    },
    "wrappers": {"set/v2/cats/x": "cats - -", "set/v2/dogs": "dogs - -"},
    "a wrapper named like a class": {"photos/cats": "cats - -", "photos/dogs": "dogs - -"},
    "a wrapper in one split only": {"train/images/a": "a train -", "train/images/b": "b train -", "val/a": "a val -"},
    "doubled split folders": {"seg_train/seg_train/sea": "sea train -", "seg_test/seg_test/sea": "sea test -"},
    "other words for splits": {"real/train": "real train -", "real/eval": "real val -", "fake/holdout": "fake test -"},
    "splits with years": {"train2017/cg": "cg train -", "val2017/cg": "cg val -"},
    "split and class in one name": {
        "train_real": "real train -",
        "train_fake": "fake train -",
        "testFake": "fake test -",
    },
    "validation inside training": {"train/train/cg": "cg train -", "train/val/cg": "cg val -", "test/cg": "cg test -"},
    "the first class level wins": {"fake/photo_style": "fake - -", "fake/cg": "fake - -", "real/photo": "real - -"},
    "generators beside real": {"a/real": "real - a", "a/sdxl": "sdxl - a", "b/real": "real - b", "b/flux": "flux - b"},
    "a class beside sources": {"real": "real - -", "sd/real": "real - sd", "sd/fake": "fake - sd"},
    "sources of one class each": {"sd/1_fake": "1_fake - sd", "coco/0_real": "0_real - coco"},
    "longer names": {"x/RealArt": "RealArt - x", "x/AiArtData": "AiArtData - x", "y/RealArt": "RealArt - y"},
    "spellings": {"test/REAL": "REAL test -", "test/FAKE": "FAKE test -", "train/0_real": "REAL train -"},
    "case tells siblings apart": {"A": "A - -", "a": "a - -"},
    "train is a kind of object": {"bus": "bus - -", "train": "train - -"},
    "and may stand alone": {"cg/train": "cg - -", "photo/bus": "photo - -"},
    "nature is a class only beside ai": {"2020/nature": "2020 - -", "2021/nature": "2021 - -", "2021/city": "2021 - -"},
    "a chance photo folder": {"cats/photo": "cats - -", "dogs/x": "dogs - -", "owls": "owls - -"},
    "one class": {"cats": "cats - -"},
    "no class": {"data/images": "- - -"},
    "an unlabelled test split": {"train/cg": "cg train -", "train/photo": "photo train -", "test/unknown": "- test -"},
}


@pytest.mark.parametrize("expected", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(tmp_path, expected):
    assert read(tmp_path, expected) == expected


@given(st.permutations(["source", "split", "label"]), st.integers(0, 2), st.integers(0, 2))
def test_any_order_of_levels_under_any_wrappers(order, wrappers, tail):
    names = {"source": ("sd", "mj"), "split": ("train", "test"), "label": ("real", "fake")}
    wanted = {
        (*("outer", "inner")[:wrappers], *levels, *("x", "y")[:tail]): dict(zip(order, levels, strict=True))
        for levels in product(*(names[role] for role in order))
    }
    layout = guess_layout(dict.fromkeys(wanted, 1), {})
    for folder, own in wanted.items():
        columns = {"source": own["source"]} if order.index("source") < order.index("label") else None
        meaning = layout.meanings[folder]
        assert (meaning.label, meaning.split, meaning.columns) == (own["label"], own["split"], columns)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (
            ["cg/real", "cg/fake", "photo/real", "photo/fake"],
            r'`layout="label"` \(cg/fake .* or `layout="source/label"`',
        ),
        (
            ["sd/real", "sd/fake", "misc"],
            'misc has no class folders. Choose `layout="label"` .* `layout="source/label"`',
        ),
        (["train/cg", "test/cg", "extra/cg"], r"both splits \(test, train\) and other folders \(extra\)"),
        (["seg_train/a", "seg_test/a", "seg_pred"], r"both splits \(seg_test, seg_train\)"),
        (["train/a", "test_public/a", "extra"], r"both splits \(test_public, train\)"),
        (["train/real", "train/fake", "test/ai", "test/nature"], r"classes of test \(ai, nature\)"),
        (["cg", "photo", "test/cg"], r"both splits \(test\) and other folders"),
        (["cg", "cg/test", "photo"], "outside its split folders"),
        (["train/a", "train/b", "val/batch1"], r"classes of val \(batch1\) are not those of train"),
    ],
)
def test_doubtful_layouts_are_refused_until_stated(tmp_path, folders, message):
    with pytest.raises(cgfast.CgfastError, match=message):
        read(tmp_path, folders)
    assert read(tmp_path, folders, layout="label") == {each: f"{each.split('/')[0]} - -" for each in folders}


def test_stated_layouts(tmp_path):
    folders = ["a/x/0/deep", "b/x/1"]
    assert read(tmp_path, folders, layout="source/skip/class") == {"a/x/0/deep": "0 - a", "b/x/1": "1 - b"}
    assert read(tmp_path, folders, layout="source/.../label") == {"a/x/0/deep": "deep - a", "b/x/1": "1 - b"}
    assert [entry.group for entry in find_images(tmp_path, SourceOptions("group/label")).entries] == ["a", "b"]
    for layout, message in (("lable", "cannot be read"), ("split", "a is not"), ("_/_/_/label", "3 levels deep")):
        with pytest.raises(cgfast.CgfastError, match=message):
            read(tmp_path, folders, layout=layout)


@pytest.mark.parametrize("flags", [(), ("--layout", "source/label"), ("--layout", "skip/source/label")])
def test_the_summary_says_what_was_understood_of_an_archive(tmp_path, cli, flags):
    for seed, source in enumerate(("one", "two")):
        write_classes(tmp_path / "set" / source, 1, seed)
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "set")
    assert "source/label" in cli("convert", archive, tmp_path / "x.beton", *flags).err
    data = cgfast.open_dataset(tmp_path / "x.beton")
    assert (data.classes, data.catalog.columns) == (["cg", "photo"], {"source": ["one", "one", "two", "two"]})


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["00000", "00001"], [("", "")] * 2),
        (["train-000", "train-001", "val-000"], [("", "train"), ("", "train"), ("", "val")]),
        (["fake-0-of-1", "real_part1", "real_part2"], [("fake", ""), ("real", ""), ("real", "")]),
    ],
)
def test_numbered_archives_are_not_classes(tmp_path, names, expected):
    write(tmp_path / "one/a.png", encode(picture(0), "PNG"))
    for name in names:
        shutil.make_archive(tmp_path / "set" / name, "tar", tmp_path / "one")
    assert [(entry.label, entry.split) for entry in find_images(tmp_path / "set").entries] == expected


def test_the_photo_class_is_known_by_the_same_names():
    pairs = (["0_real", "1_fake"], ["ai", "nature"], ["AI", "non-AI"], ["ai_photo", "real_estate"])
    assert [find_photo_class(classes, None) for classes in pairs] == [0, 1, 1, None]
