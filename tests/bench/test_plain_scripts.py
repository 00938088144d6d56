"""The plain PyTorch scripts do the work that cgfast is timed on."""

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from PIL import Image

import cgfast
from benchmarks import plain_inference, plain_training
from cgfast.manipulations.definitions import PAPER
from cgfast.models.inference import Frozen
from cgfast.models.network import Network
from cgfast.normalization import normalize
from tests.helpers import encode, picture, write


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "images"
    shapes = (256, 320), (400, 300), (256, 256)
    pictures = (picture(n, *shape, tint=(40 * n - 40, 0, 0)) for n, shape in enumerate(shapes))
    return [write(folder / f"{n}.png", encode(pixels, "PNG", compress_level=0)) for n, pixels in enumerate(pictures)]


def plain_crops(files, crop):
    crops = np.stack([plain_inference.CROPS[crop](Image.open(file)) for file in files])
    return torch.from_numpy(crops).permute(0, 3, 1, 2)


@pytest.mark.parametrize("crop", plain_inference.CROPS)
def test_plain_inference_cuts_our_crops(files, crop):
    data = cgfast.open_dataset(files[0].parent)
    (batch,) = cgfast.Loader(data, len(files), 224, crop=crop, shuffle=False, flip=False, device="cpu")
    assert (batch.images.float() - plain_crops(files, crop)).abs().mean((1, 2, 3)).max() < 0.5


def test_plain_inference_gives_our_probabilities(files, tmp_path):
    torch.manual_seed(0)
    safetensors.torch.save_file(weights := Network("resnet18", 2).weights(), path := tmp_path / "model.safetensors")
    found = plain_inference.probabilities(plain_inference.load(path, "resnet18"), files, "center", 2)
    expected = Frozen("resnet18", weights, torch.device("cpu"), torch.float32).probabilities(
        plain_crops(files, "center")
    )
    assert expected[:, 0].diff().abs().min() > 1e-4  # or a wrong image would pass
    assert torch.allclose(found.double(), expected, atol=1e-5)


def test_plain_training_labels_each_crop_with_its_manipulation(monkeypatch):
    """Here a class paints its image in the grey of its number."""
    assert len(plain_training.MANIPULATIONS) == len(PAPER)
    painters = [lambda image, level=level: image.point(lambda _: level) for level in range(len(PAPER))]
    monkeypatch.setattr(plain_training, "MANIPULATIONS", painters)
    labels = set()
    for _ in range(150):
        pixels, label = plain_training.sample(Image.new("RGB", (8, 8)))
        expected = normalize(torch.full((1, 3, 1, 1), label, dtype=torch.uint8))[0]
        assert pixels.shape == (3, 224, 224) and torch.allclose(pixels[:, :1, :1], expected, atol=1e-5)
        labels.add(label)
    assert labels == set(range(len(PAPER)))


@pytest.mark.full
def test_plain_training_updates_every_weight_of_our_model(files, monkeypatch):
    torch.manual_seed(0)
    resnet50, models, shapes = torchvision.models.resnet50, [], []

    def watched(**options):
        model = resnet50(**options)
        model.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
        models.append((model, {name: value.detach().clone() for name, value in model.named_parameters()}))
        return model

    monkeypatch.setattr(torchvision.models, "resnet50", watched)
    monkeypatch.setattr(plain_training, "WARM_UP", 1)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)  # the script sets it
    plain_training.rate(files[0].parents[1], torch.device("cpu"), batch_size=2, steps=1, tuned=False)

    ((model, before),) = models
    assert shapes == [(2, 3, 224, 224)] * 2 and model.training
    assert Network.of("resnet50", model.state_dict(), "the plain script").fc.out_features == len(PAPER)
    for name, value in model.named_parameters():
        assert value.grad.any() and not torch.equal(value, before[name]), name
