"""--split, --fraction and near copies."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import cgfast
from cgfast.data.copies import HASH_BYTES, copy_numbers, is_near, perceptual_hash
from cgfast.data.splits import stable_partition
from tests.helpers import encode, picture, pillow, write, write_classes


def paths(folder, *names):
    return [set(cgfast.open_dataset(folder / f"x-{name}.beton").paths) for name in names]


def half_size(pixels):
    return np.array(Image.fromarray(pixels).reduce(2))


@given(st.integers(0, 999), st.lists(st.integers(1, 8), min_size=2, max_size=3), st.integers(1, 3))
def test_a_change_to_one_image_moves_few_others(seed, shares, group_size):
    random = np.random.default_rng(seed)
    groups = np.arange(300) // group_size
    labels, keys = random.integers(0, 2, 300)[groups], random.integers(0, 2**63, 300)[groups]
    homes = stable_partition(labels, groups, keys, shares, seed)
    for label in (0, 1):
        wanted = np.divide(shares, sum(shares)) * (labels == label).sum()
        assert np.abs(np.bincount(homes[labels == label]) - wanted).max() <= group_size
    rest = random.permutation(300)[1:]
    moved = stable_partition(labels[rest], groups[rest], keys[rest], shares, seed) != homes[rest]
    assert len(set(groups[rest][moved])) <= len(shares)


@given(st.integers(0, 999), st.integers(2, 30), st.integers(1, 6))
def test_a_single_image_moves_no_group(seed, group_size, group_count):
    groups = np.concatenate([np.arange(group_count).repeat(group_size), 100 + np.arange(40)])
    homes = stable_partition(0 * groups, groups, groups, (8, 1, 1), seed)
    moved = stable_partition(0 * groups[:-1], groups[:-1], groups[:-1], (8, 1, 1), seed) != homes[:-1]
    assert moved.sum() <= 2


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 9)), min_size=1, max_size=40),
    st.lists(st.integers(1, 8), min_size=2, max_size=3),
)
def test_groups_stay_whole_and_every_split_gets_every_class(groups, shares):
    classes, sizes = np.array(groups).T
    labels, numbers = classes.repeat(sizes), np.arange(len(groups)).repeat(sizes)
    homes = stable_partition(labels, numbers, numbers, shares, 0)
    assert all(len(set(homes[numbers == number])) == 1 for number in range(len(groups)))
    for label in set(classes):
        assert len(set(homes[labels == label])) == min(len(shares), (classes == label).sum())


def test_renaming_and_removing_keep_the_sides(tmp_path, cli):
    source = write_classes(tmp_path / "set", 30)
    cli("convert", source, tmp_path / "x.beton", "--split", "70,30", "--no-tiles")
    (before,) = paths(tmp_path, "test")
    (source / "cg/00.jpg").unlink()
    for file in list(source.glob("*/*")):
        file.rename(file.with_name(f"new{file.name}"))
    cli("convert", source, tmp_path / "x.beton", "--split", "70,30", "--no-tiles", "--overwrite")
    (after,) = paths(tmp_path, "test")
    assert len(before) == 18 and len({path.replace("new", "") for path in after} ^ before) <= 2


def test_splits_share_no_group_and_no_copy(tmp_path, cli):
    rows = ["path,label,group"]
    for n in range(16):
        pixels, label = picture(n, 96, 128), "ab"[n // 8]
        versions = {"png": encode(pixels, "PNG"), "bmp": encode(pixels, "BMP"), "q50.jpg": encode(pixels, quality=50)}
        for suffix, data in (versions | {"small.png": encode(half_size(pixels), "PNG")}).items():
            rows.append(f"{write(tmp_path / f'{n}.{suffix}', data).name},{label},{n // 2 if suffix == 'png' else ''}")
    table = write(tmp_path / "list.csv", "\n".join(rows))
    cli("convert", table, tmp_path / "x.beton", "--split", "50,25,25")
    splits = paths(tmp_path, "train", "val", "test")
    assert [len(split) for split in splits] == [32, 16, 16]
    assert sum(len({int(path.partition(".")[0]) // 2 for path in split}) for split in splits) == 8

    cli("convert", table, tmp_path / "y.beton", "--split", "50,25,25", "--only", "test", "--fraction", 0.5)
    assert set(cgfast.open_dataset(tmp_path / "y.beton").paths) == splits[2]
    cli("convert", table, tmp_path / "x.beton", "--split", "50,50", "--exact-copies", "--overwrite")
    (found,) = cli("inspect", tmp_path / "x-train.beton", tmp_path / "x-test.beton", "--json").objects
    assert found["shared"][0]["near_copies"] and not found["shared"][0]["images"]


def test_a_fraction_thins_only_training_and_grows_by_adding(tmp_path, cli):
    for seed, name in enumerate(("train", "test")):
        write_classes(tmp_path / "set" / name, 10, seed)
    chosen = []
    for fraction in (0.2, 0.5):
        cli("convert", tmp_path / "set", tmp_path / "x.beton", "--fraction", fraction, "--overwrite", "--no-tiles")
        chosen += paths(tmp_path, "train", "test")
    assert [len(each) for each in chosen] == [4, 20, 10, 20] and chosen[0] < chosen[2]
    said = cli("convert", tmp_path / "set", tmp_path / "y.beton", "--only", "test", "--fraction", 0.2)
    assert "20 images" in said.out and "test is whole" in said.err


@pytest.mark.parametrize("flags", [(), ("--format", "dali")])
def test_no_split_of_an_earlier_division_is_left(tmp_path, cli, flags):
    command = "convert", write_classes(tmp_path / "set", 6), tmp_path / "x", *flags
    cli(*command, "--split", "1,1,1")
    cli(*command, "--split", "1,1", "--overwrite")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["set", "x-test", "x-train"]
    cli("convert", tmp_path / "x-test", tmp_path / "x-val", *flags)
    cli(*command, "--split", "1,1", "--overwrite", fails="x-val has 6 images of the new splits")
    said = cli("convert", tmp_path / "x-train", tmp_path / "x", "--split", "1,1", "--overwrite", *flags)
    assert "shares no image" in said.err and len(cgfast.open_dataset(tmp_path / "x-val")) == 6


def test_leaks_between_a_sources_own_splits_are_told_and_shown(tmp_path, cli):
    for seed, name in enumerate(("train", "test")):
        write_classes(tmp_path / "set" / name, 3, seed)
    assert "splits leak" not in cli("convert", tmp_path / "set", tmp_path / "x.beton").err
    write(tmp_path / "set/train/cg/02.jpg", encode(picture(9, 96, 128), quality=95))
    write(tmp_path / "set/test/cg/again.jpg", encode(pillow(tmp_path / "set/train/cg/02.jpg"), quality=50))
    said = cli("convert", tmp_path / "set", tmp_path / "x.beton", "--overwrite")
    assert "test/cg/again.jpg of train/cg/02.jpg" in said.err
    assert "train/cg/02.jpg ~ test/cg/again.jpg" in cli("inspect", tmp_path / "set").out
    shutil.move(tmp_path / "set/test/cg/again.jpg", tmp_path / "set/train/cg")
    (found,) = cli("inspect", tmp_path / "set/train", "--json").objects
    assert found["near_copies"] == [["cg/02.jpg", "cg/again.jpg"]]


@given(st.integers(0, 999), st.integers(6, 20), st.integers(150, 330), st.integers(150, 330))
def test_copies_of_smooth_pictures_are_found_at_any_size(seed, detail, width, height):
    coarse = np.random.default_rng(seed).integers(0, 256, (2, detail, detail, 3), np.uint8)
    one, other = (Image.fromarray(each).resize((width, height), Image.Resampling.BICUBIC) for each in coarse)
    images = [one, one.resize((width // 2, height // 2)), pillow(encode(one, quality=50)), other]
    numbers = copy_numbers(np.arange(4), np.array([perceptual_hash(np.asarray(each)) for each in images]))
    assert numbers.tolist() == [0, 0, 0, 3]


def test_plain_pictures_are_copies_of_nothing():
    ramp = np.broadcast_to(np.arange(64, dtype=np.uint8)[:, None, None], (64, 64, 3))
    images = [np.full((64, 64, 3), level, np.uint8) for level in (0, 128, 255)] + [ramp, 2 * ramp, picture(0, 8, 8)]
    assert len(set(copy_numbers(np.arange(6), np.array([perceptual_hash(each) for each in images])))) == 6


@given(st.integers(0, 999))
def test_the_search_agrees_with_comparing_every_pair(seed):
    random = np.random.default_rng(seed)
    bits = random.integers(0, 2, (40, 8 * HASH_BYTES), bool)[random.integers(0, 40, 120)]
    for row in bits:
        row[random.integers(0, len(row), 5)] ^= True
    numbers = copy_numbers(np.arange(120), np.packbits(bits, axis=1))
    assert np.array_equal(
        numbers[:, None] == numbers, is_near((bits[:, None] != bits).sum(2), bits.sum(1)[:, None] + bits.sum(1))
    )


@pytest.mark.full
def test_copies_of_real_photos_are_found(shared):
    photos = [pillow(path) for path in sorted((shared / "data/photos").rglob("*.[jJ]*[gG]"))[:300]]
    for change in (half_size, lambda pixels: pillow(encode(pixels, quality=50))):
        hashes = np.array([perceptual_hash(each) for each in (*photos, *map(change, photos))])
        originals, copies = np.split(copy_numbers(np.arange(len(hashes)), hashes), 2)
        assert (originals == copies).mean() >= 0.98 and len(set(originals)) == len(photos) == 300
