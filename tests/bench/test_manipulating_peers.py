"""Each class of each peer is cgfast's manipulation, drawn from the same range."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import plain_training
from cgfast.bench.manipulations import NOT_OFFERED, PEERS
from cgfast.bench.peers import manipulations as peers
from cgfast.manipulations.definitions import FORENSIC, MANIPULATIONS, PAPER, TONES
from cgfast.manipulations.task import PretextTask
from tests.helpers import picture

PLAIN = "plain training script"
NAMES = list(MANIPULATIONS)
IMAGE = torch.from_numpy(picture(0, 32, 32)).permute(2, 0, 1)


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.manual_seed(0)
    peers._albumentations.cache_clear()
    yield
    peers._albumentations.cache_clear()


def copies(count):
    return IMAGE.repeat(count, 1, 1, 1).contiguous(memory_format=torch.channels_last)


def theirs(peer, label, count):
    if peer == PLAIN:
        image = Image.fromarray(IMAGE.permute(1, 2, 0).numpy())
        images = [np.array(plain_training.MANIPULATIONS[label](image)) for _ in range(count)]
        return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).float()
    name = NAMES[label]
    if peer == "Albumentations" and label:
        peers._albumentations()[name].set_random_seed(0)
    PEERS[peer][1](copies(count), [peers.Step([name])], out := copies(count))
    is_planar = peer == "Kornia by class" or (peer.startswith("torchvision") and name != "resample")
    return (out.permute(0, 2, 3, 1).view(out.shape) if is_planar else out).float()


def ours(manipulation, count):
    return PretextTask([manipulation])(copies(count), torch.arange(count))[0].float()


def inside(images):
    """Libraries pad differently."""
    return images[..., 1:-1, 1:-1]


def changes(images):
    """How far each is from the original, in grey levels."""
    return inside(images - IMAGE).square().mean((1, 2, 3)).sqrt()


def pin(monkeypatch, label, share):
    """Every draw of the class now lies this far along its range."""

    def along(low, high):
        return low + share * (high - low)

    def pinned(parameter):
        value = along(*parameter.range)
        return replace(parameter, range=(round(value) if parameter.whole else value,) * 2)

    manipulation = replace(PAPER[label], parameters=tuple(map(pinned, PAPER[label].parameters)))
    monkeypatch.setattr(peers, "MANIPULATIONS", MANIPULATIONS | {manipulation.name: manipulation})
    # The plain script has ranges of its own.
    draws = SimpleNamespace(uniform=along, randint=lambda low, high: round(along(low, high)))
    monkeypatch.setattr(plain_training, "random", draws)
    return manipulation


@pytest.mark.parametrize("peer", [*PEERS, PLAIN])
@pytest.mark.parametrize("name", [each.name for each in PAPER if each.name != "noise"])
def test_the_same_parameters_give_the_same_pixels(monkeypatch, peer, name):
    for share in (0.05, 0.7, 1):
        manipulation = pin(monkeypatch, label := NAMES.index(name), share)
        peers._albumentations.cache_clear()
        difference = inside(theirs(peer, label, 1) - ours(manipulation, 1)).abs()
        if name == "jitter" or (peer, name) == ("Albumentations", "equalize"):  # 8-bit hues; OpenCV's tables
            assert difference.mean() < 2
        else:
            assert difference.max() <= 1


@pytest.mark.parametrize("peer", [*PEERS, PLAIN])
def test_noise_is_gaussian_and_new_for_every_value(peer):
    label = NAMES.index("noise")
    noise, expected = theirs(peer, label, 8) - IMAGE, ours(PAPER[label], 8) - IMAGE
    shares = torch.tensor([0.02, 0.16, 0.5, 0.84, 0.98])
    assert (noise.quantile(shares) - expected.quantile(shares)).abs().max() <= 1
    for axis in range(4):
        assert noise.diff(dim=axis).std().item() == pytest.approx(2**0.5 * expected.std().item(), rel=0.03)


@pytest.mark.parametrize("peer", [*PEERS, PLAIN])
@pytest.mark.parametrize("name", ["jitter", "rescale", "blur", "sharpen", "quantize", "gamma"])
def test_each_image_draws_from_the_whole_range(peer, name):
    label = NAMES.index(name)
    found, expected = changes(theirs(peer, label, 400)), changes(ours(PAPER[label], 400))
    for share in (0.1, 0.25, 0.42, 0.58, 0.75, 0.9):  # one in each sixth, as there are six depths to quantise to
        low, high = expected.quantile(share - 0.06), expected.quantile(share + 0.06)
        assert low - 0.5 <= found.quantile(share) <= high + 0.5


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("name", [each.name for each in (*FORENSIC, *TONES)])
def test_the_others_change_an_image_about_as_much(peer, name):
    """Not to the pixel: Kornia's JPEG is an approximation, and each library has its own resampling filter."""
    if (PEERS[peer][0], name) not in NOT_OFFERED:
        found, expected = changes(theirs(peer, NAMES.index(name), 100)), changes(ours(MANIPULATIONS[name], 100))
        assert found.mean().item() == pytest.approx(expected.mean().item(), rel=0.25)
