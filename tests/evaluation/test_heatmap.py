import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from cgfast import Detector
from cgfast.evaluation.heatmap import heat_map, write_heatmaps
from cgfast.models.importing import from_timm
from cgfast.models.network import Network
from cgfast.runs.card import Card
from cgfast.runs.folder import RunFolder
from tests.helpers import encode, picture, pillow, write

RED, BLUE = (50, 0, -50), (-50, 0, 50)
PHOTO = 1


def detector_of(network, size=32, crop="center", scoring="center", task=None):
    card = Card(
        stage="linear",
        method="supervised",
        used_labels=True,
        architecture=network.architecture,
        classes=["cg", "photo"],
        size=size,
        crop=crop,
        scoring=scoring,
        processing={},
        short_sides=(1, 10_000),
        task=task,
    )
    return Detector.of_weights(network.weights(), card, RunFolder(Path("run")), torch.device("cpu"))


def fitted(network, renders, photos, size=32):
    """With a head that parts the classes' mean features by a log-odds of 4."""
    blank = detector_of(network, size)
    crops = torch.from_numpy(np.concatenate([blank.crops(each) for each in (*renders, *photos)]))
    features = blank.classifier.frozen.features(crops)
    cg, photo = features[: len(renders)].mean(0), features[len(renders) :].mean(0)
    direction = (cg - photo) / (features.var(0) + features.var(0).mean() / 100)
    direction *= 4 / (direction @ (cg - photo))
    network.fc.weight.data = torch.stack([direction, 0 * direction])
    network.fc.bias.data = torch.stack([-direction @ (cg + photo) / 2, torch.tensor(0.0)])
    return detector_of(network, size)


def log_odds(detector, images):
    return np.array(
        [np.log(each.probabilities["cg"] / each.probabilities["photo"]) for each in detector.predict(images)]
    )


def losses(detector, pixels, cover, draws):
    """The log-odds that the verdict loses under the hottest fifth of what it saw, and under random fifths."""
    heat, random = heat_map(detector, pixels, PHOTO), np.random.default_rng(0)
    regions = np.unique(heat[~np.isnan(heat)])
    fifth = len(regions) // 5
    choices = [regions[-fifth:], *(random.permutation(regions)[:fifth] for _ in range(draws))]
    whole, *hidden = log_odds(
        detector, [pixels, *(np.where(np.isin(heat, each)[..., None], cover, pixels) for each in choices)]
    )
    return whole - hidden[0], whole - np.mean(hidden[1:])


@pytest.mark.parametrize("architecture", ["timm:test_vit", "timm:test_convnext"])
def test_hiding_the_hottest_regions_moves_the_verdict_more_than_random_ones(architecture):
    torch.manual_seed(0)
    renders, photos = ([picture(seed, 40, 40, tint) for seed in range(8)] for tint in (RED, BLUE))
    detector = fitted(Network(architecture, 2), renders, photos)
    for seed in range(3):
        is_red = np.random.default_rng(seed).random((4, 4, 1)).repeat(10, 0).repeat(10, 1) < 0.4
        pixels = np.where(is_red, renders[seed], photos[seed])
        hottest, random = losses(detector, pixels, np.full(3, pixels.mean((0, 1)), np.uint8), draws=5)
        assert hottest > max(random, 0) + 0.1


class Spot:
    """Stands for a network whose log-odds are the share of pure red in a crop."""

    def batch_size(self, size):
        return 64

    def probabilities(self, crops):
        share = ((crops[:, 0] > 200) & (crops[:, 1] < 50)).double().mean((1, 2))
        return torch.stack([50 + share, 0 * share], 1).softmax(1)


@pytest.fixture(scope="module")
def network():
    return Network("timm:test_vit", 2)


@pytest.mark.parametrize(
    ("options", "shape", "seen"),
    [
        ({}, (148, 444), np.s_[8:136, 160:288]),
        ({"crop": "whole"}, (148, 444), np.s_[:, :]),
        ({"scoring": "ten"}, (148, 148), np.s_[:, :]),
        ({"scoring": "tiled"}, (148, 444), np.s_[:, :]),
        ({"crop": "native"}, (100, 100), np.s_[34:66, 34:66]),
        ({"crop": "native", "scoring": "ten"}, (12, 30), np.s_[:, :]),
        ({"task": "paper", "scoring": "tiled"}, (64, 64), np.s_[:, :]),
    ],
)
def test_the_heat_lies_on_the_evidence_and_only_where_the_verdict_looked(network, options, shape, seen):
    """The detector is so sure that its probability is 1 whatever is hidden."""
    detector, pixels = detector_of(network, **options), np.zeros((*shape, 3), np.uint8)
    detector.classifier.frozen = Spot()
    y, x, reach = int(0.4 * shape[0]), int(0.42 * shape[1]), max(2, shape[0] // 16)
    pixels[y - reach : y + reach, x - reach : x + reach, 0] = 255
    heat, is_seen = heat_map(detector, pixels, PHOTO), np.zeros(shape, bool)
    is_seen[seen] = True
    assert np.array_equal(~np.isnan(heat), is_seen)
    assert np.nanmax(heat[pixels[..., 0] > 0]) == np.nanmax(heat) > 0
    assert not (heat[:, int(0.85 * shape[1]) :] > (np.nanmin(heat) + np.nanmax(heat)) / 2).any()


def test_the_cells_of_a_view_add_up_to_its_log_odds(network):
    detector, pixels = detector_of(network, size=112, crop="whole"), picture(0, 112, 112)
    assert heat_map(detector, pixels, PHOTO)[::16, ::16].sum() == pytest.approx(
        log_odds(detector, [pixels])[0], abs=1e-3
    )


def test_what_the_verdict_never_saw_is_dark_and_has_no_colour(network, tmp_path):
    files = [write(tmp_path / "wide.png", encode(picture(0, 37, 111), "PNG")), write(tmp_path / "bad.png", "no image")]
    write_heatmaps(detector_of(network), files, tmp_path / "maps", None, overwrite=False)
    (drawn,) = map(pillow, (tmp_path / "maps").iterdir())
    assert not np.ptp(drawn[:, :39], axis=2).any() and drawn[:, :39].max() < drawn[5:30, 42:70].max(2).min()


def test_a_square_view_leaves_the_sides_unseen(network):
    detector = detector_of(network)
    detector.classifier.crop, detector.classifier.scoring = "resized", "square"
    is_seen = ~np.isnan(heat_map(detector, picture(0, 64, 128), PHOTO))
    assert is_seen[:, 32:96].all() and is_seen.sum() == 64 * 64


@pytest.mark.full
def test_clips_hottest_regions_of_real_images_move_its_verdict(shared):
    folder = shared / "data/many-sources"
    with (folder / "manifest.csv").open() as file:
        rows = {row["source"]: row for row in csv.DictReader(file)}.values()
    renders, photos = (
        [pillow(folder / row["path"]) for row in rows if row["label"] == name] for name in ("cg", "photo")
    )
    architecture, weights = from_timm("timm:vit_base_patch32_clip_224.openai")
    (network := Network.outline(architecture)).load_backbone(weights, "CLIP")
    network.fc = torch.nn.Linear(network.width, 2)
    detector = fitted(network, renders[:12], photos[:12], size=224)
    found = [
        losses(detector, each, gaussian_filter(each, (12, 12, 0)), draws=3) for each in (*renders[12:14], photos[12])
    ]
    print("log-odds lost under the hottest regions, and under random ones:", np.round(found, 2).tolist())
    hottest, random = np.mean(found, 0)
    assert hottest > random + 0.05
