"""Each loader cuts the crops that cgfast's cuts, and FFCV's writer stores the images that it is given.

A pixel's red is its column, its green its row, and its blue names its image, so a crop tells where it came from.
"""

import random
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import torch

import cgfast
from cgfast.bench.peers import loaders as peers
from tests.helpers import distance, encode, pillow, write

COUNT, SIDE, SIZE, BATCH_SIZE, BATCHES, BLUE_STEP = 6, 240, 64, 60, 10, 40
CPU = torch.device("cpu")
ENDS = 0.05, 0.95

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, (rows, columns) = tmp_path_factory.mktemp("ramps"), np.indices((SIDE, SIDE), np.uint8)
    ramps = (np.dstack([columns, rows, np.full_like(rows, BLUE_STEP * n)]) for n in range(COUNT))
    return [write(folder / f"{n}.jpg", encode(ramp, quality=98, subsampling=0)) for n, ramp in enumerate(ramps)]


@pytest.fixture(scope="module")
def written_by_ffcv(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ffcv")
    for mode in ("jpg", "raw"):
        peers.write_with_ffcv(files, folder / f"{mode}.beton", mode, 1)
    return folder


def our_crops(files, crop):
    loader = cgfast.Loader(cgfast.open_dataset(files[0].parent), COUNT, SIZE, crop=crop, device="cpu", threads=1)
    batches = loader.steps(0, BATCHES * BATCH_SIZE // COUNT)
    return np.concatenate([batch.images.permute(0, 2, 3, 1).numpy().copy() for batch in batches])


def their_crops(request, peer, files, crop):
    random.seed(0)
    torch.manual_seed(0)
    same = BATCH_SIZE, SIZE, crop, 1, CPU
    if peer == "ffcv":
        stream = peers.ffcv(request.getfixturevalue("written_by_ffcv") / "jpg.beton", COUNT, *same)
    else:
        stream = getattr(peers, peer)(files, *same)
    with closing(stream()) as batches:
        arrays = (each.as_array() if peer == "dali" else each.numpy() for each in islice(batches, BATCHES))
        return np.concatenate([each.copy() for each in arrays])  # buffers are reused


def origins(crops):
    """For each crop: its image, whether it is flipped, and its box as shares of the image."""
    red, green, blue = np.moveaxis(crops.astype(float), 3, 0)
    image = (blue.mean((1, 2)) / BLUE_STEP).round()
    assert np.abs(blue - BLUE_STEP * image[:, None, None]).max() < BLUE_STEP / 4
    width = np.polyfit(np.arange(SIZE), red.mean(1).T, 1)[0] * SIZE / SIDE
    height = np.polyfit(np.arange(SIZE), green.mean(2).T, 1)[0] * SIZE / SIDE
    box = {
        "area": np.abs(width) * height,
        "aspect": np.abs(width) / height,
        "centre x": red.mean((1, 2)) / SIDE,
        "centre y": green.mean((1, 2)) / SIDE,
    }
    return image, width < 0, box


@pytest.mark.parametrize("crop", ["resized", "native"])
@pytest.mark.parametrize("peer", ["pillow", "ffcv", "dali"])
def test_a_loader_cuts_crops_like_ours(request, files, peer, crop):
    found, expected = their_crops(request, peer, files, crop), our_crops(files, crop)
    assert found.shape == expected.shape == (BATCHES * BATCH_SIZE, SIZE, SIZE, 3) and found.dtype == np.uint8
    (image, flipped, box), (_, our_flipped, our_box) = origins(found), origins(expected)
    assert set(image) == set(range(COUNT))
    assert 0.35 < flipped.mean() < 0.65 and 0.35 < our_flipped.mean() < 0.65
    assert box["area"].min() == pytest.approx(our_box["area"].min(), abs=0.02)
    for name, values in box.items():
        assert values.mean() == pytest.approx(our_box[name].mean(), abs=0.06), name
        assert np.quantile(values, ENDS) == pytest.approx(np.quantile(our_box[name], ENDS), abs=0.07), name


@pytest.mark.parametrize(("mode", "levels"), [("jpg", 8), ("raw", 0)])
def test_ffcv_writes_every_image_whole(files, written_by_ffcv, mode, levels):
    data = cgfast.open_dataset(written_by_ffcv / f"{mode}.beton")
    assert len(data) == COUNT
    assert all(distance(data.image(n), pillow(file)) <= levels for n, file in enumerate(files))
