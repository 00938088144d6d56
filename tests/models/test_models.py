import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d

from cgfast import CgfastError
from cgfast.models import winograd
from cgfast.models.inference import Frozen, _without_tf32
from cgfast.models.network import Network
from cgfast.models.precision import choose_dtype
from cgfast.models.whitening import whiten_stem
from cgfast.normalization import normalize
from tests.helpers import finish, picture, python

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("architecture", "shape"),
    [
        ("resnet18", (7, 3, 75, 61)),
        ("resnet18", (1, 3, 8, 8)),
        ("resnet50", (3, 3, 130, 130)),
        ("resnext50_32x4d", (2, 3, 40, 40)),
        ("timm:mobilenetv3_small_050", (6, 3, 32, 32)),
        ("timm:test_resnet", (6, 3, 32, 32)),
    ],
)
def test_the_frozen_network_computes_the_same(two_threads, architecture, shape):
    torch.manual_seed(0)
    crops, network = torch.randint(0, 256, shape, dtype=torch.uint8), Network(architecture, 3).requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight, layer.running_var):
                values.uniform_(0.5, 1)
            for values in (layer.bias, layer.running_mean):
                values.normal_(0, 0.1)
    expected = network.eval().features(normalize(crops))
    for precision, tolerance in (("fp32", 2e-5), ("auto", 0.05)):
        frozen = Frozen(architecture, network.weights(), CPU, choose_dtype(precision, CPU))
        assert (frozen.features(crops) - expected).abs().max() < tolerance * expected.abs().max()
    frozen = Frozen(architecture, network.weights(), CPU, torch.float32)
    assert torch.allclose(frozen.probabilities(crops), network.fc(expected).double().softmax(1), atol=1e-4)


def test_a_frozen_network_can_be_pickled_and_names_a_missing_weight():
    weights, crops = Network("resnet18", 2).weights(), torch.zeros(1, 3, 32, 32, dtype=torch.uint8)
    expected = (frozen := Frozen("resnet18", weights, CPU, torch.float32)).probabilities(crops)
    assert torch.equal(pickle.loads(pickle.dumps(frozen)).probabilities(crops), expected)
    del weights["layer2.1.conv1.weight"]
    with pytest.raises(CgfastError, match=r"missing: layer2\.1\.conv1"):
        Frozen("resnet18", weights, CPU, torch.float32)


def test_tf32_is_off_only_while_scoring():
    before = torch.backends.cudnn.conv.fp32_precision
    with _without_tf32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before and torch.backends.cudnn.allow_tf32


def test_scoring_leaves_torchs_threads_as_they_were():
    script = """
import torch
from concurrent.futures import ThreadPoolExecutor
from cgfast.models.inference import _single_threaded_workers
torch.set_num_threads(2)
assert _single_threaded_workers(2, 0).submit(torch.get_num_threads).result() == 1
assert torch.get_num_threads() == ThreadPoolExecutor().submit(torch.get_num_threads).result() == 2
"""
    finish(python("-c", script))


@given(st.integers(1, 2), st.integers(1, 14), st.integers(1, 14), st.integers(1, 20), st.booleans())
def test_winograds_convolution_equals_torchs(count, height, width, channels, adds):
    torch.manual_seed(0)
    images, out = torch.randn(count, height, width, channels), torch.randn(count, height, width, 5)
    weight, bias = torch.randn(5, channels, 3, 3), torch.randn(5)
    expected = (conv2d(images.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1) + adds * out).relu()
    tiles = torch.from_numpy(winograd.to_tiles(images.numpy())).permute(0, 3, 1, 2)
    mixed = conv2d(tiles, winograd.transform_weight(weight), groups=winograd.POINTS)
    winograd.from_tiles(mixed.permute(0, 2, 3, 1).contiguous().numpy(), bias.numpy(), out.numpy(), adds)
    assert torch.allclose(out, expected, atol=1e-3)


def test_a_timm_model_gets_its_own_normalisation():
    crops, network = torch.randint(0, 256, (2, 3, 32, 32), dtype=torch.uint8), Network("timm:test_resnet", 3).eval()
    assert network.backbone.pretrained_cfg["mean"] == (0.5, 0.5, 0.5)
    assert torch.allclose(network.features(normalize(crops)), network.backbone(crops / 127.5 - 1), atol=1e-5)


def test_a_whitened_stem_decorrelates_its_input():
    images = normalize(torch.stack([torch.from_numpy(picture(n)).permute(2, 0, 1) for n in range(32)]))
    whiten_stem(conv := torch.nn.Conv2d(3, 64, 7, bias=False), images)
    responses = conv(images).detach().transpose(0, 1).flatten(1)
    assert (torch.corrcoef(responses[:27]) - torch.eye(27)).abs().max() < 0.2
    assert torch.equal(responses[:32], -responses[32:])


@pytest.mark.gpu
def test_scoring_halves_its_batch_when_memory_runs_out_all_the_same(monkeypatch):
    frozen = Frozen("resnet18", Network("resnet18", 2).weights(), torch.device("cuda", 0), torch.float32)
    crops = torch.randint(0, 256, (11, 3, 32, 32), dtype=torch.uint8)
    expected, features, room = frozen.features(crops), frozen._features, 3

    def cramped(part):
        if len(part) > room:
            raise torch.OutOfMemoryError
        return features(part)

    monkeypatch.setattr(frozen, "_features", cramped)
    assert torch.allclose(frozen.features(crops), expected, atol=1e-4) and frozen.batch_size(32) <= 3
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        frozen.features(crops)
