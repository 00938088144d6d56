"""A torch whose private functions are gone or changed must cost only speed."""

import platform
from types import SimpleNamespace

import pytest
import torch

from cgfast.models import onednn
from cgfast.models.fused import can_fuse
from cgfast.models.inference import Frozen
from cgfast.models.network import Network
from cgfast.models.precision import choose_dtype
from cgfast.normalization import normalize

CPU = torch.device("cpu")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 takes the fused path")


@pytest.fixture(autouse=True)
def fresh_check():
    onednn.works.cache_clear()
    yield
    onednn.works.cache_clear()


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    network, crops = Network("resnet18", 2).eval(), torch.randint(0, 256, (1, 3, 32, 32), dtype=torch.uint8)
    with torch.no_grad():
        return network.weights(), crops, network.features(normalize(crops))


def change(monkeypatch, name, replacement):
    """`replacement` gets the real operator before its arguments. None removes the operator."""
    real = getattr(torch.ops.mkldnn, name)
    adds = name.endswith("_")

    def changed(*arguments):
        return replacement(real.binary if adds else real, *arguments)

    names = "_reorder_convolution_weight", "_convolution_pointwise", "_convolution_pointwise_"
    operators = {each: getattr(torch.ops.mkldnn, each) for each in names if each != name}
    if replacement:
        operators[name] = SimpleNamespace(binary=changed) if adds else changed
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))


def one_more_argument(real, *arguments):
    return real(*arguments, None)


def flipped_kernel(real, weight, *rest):
    return real(weight.flip(3), *rest)


def always_relu(real, *arguments):
    return real(*arguments).relu()


def no_bias(real, maps, weight, bias, *rest):
    return real(maps, weight, None, *rest)


def relu_before_addition(real, onto, *rest):
    return onto + real(torch.zeros_like(onto), *rest)


def not_a_number(real, *arguments):
    return real(*arguments) * torch.nan


@on_x86
def test_this_torch_takes_the_fused_path_and_its_generator_is_left_alone():
    state = torch.get_rng_state()
    assert can_fuse("resnet18", CPU, torch.float32) and can_fuse("resnet18", CPU, choose_dtype("auto", CPU))
    assert torch.equal(torch.get_rng_state(), state)


@on_x86
@pytest.mark.parametrize("name", ["_reorder_convolution_weight", "_convolution_pointwise", "_convolution_pointwise_"])
def test_each_operator_is_checked(monkeypatch, name):
    for replacement, works in ((None, False), (one_more_argument, False), (lambda real, *rest: real(*rest), True)):
        with monkeypatch.context() as patch:
            change(patch, name, replacement)
            assert onednn.works.__wrapped__(torch.float32) == works


@on_x86
@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("_reorder_convolution_weight", flipped_kernel),
        ("_convolution_pointwise", always_relu),
        ("_convolution_pointwise", no_bias),
        ("_convolution_pointwise_", not_a_number),
    ],
)
def test_wrong_values_are_noticed(monkeypatch, caplog, name, replacement):
    change(monkeypatch, name, replacement)
    assert not onednn.works(torch.float32) and "results differ" in caplog.text


@on_x86
@pytest.mark.parametrize("replacement", [None, one_more_argument, relu_before_addition])
def test_the_plain_modules_answer_instead(monkeypatch, caplog, case, replacement):
    weights, crops, expected = case
    change(monkeypatch, "_convolution_pointwise_", replacement)
    found = Frozen("resnet18", weights, CPU, torch.float32).features(crops)
    assert (found - expected).abs().max() < 2e-5 * expected.abs().max()
    assert "scoring is slower" in caplog.text


@pytest.mark.parametrize(
    ("functions", "dtype"),
    [
        ({"get_capabilities": lambda: {"avx512_bf16": True}}, torch.bfloat16),
        ({"get_capabilities": lambda: {"avx512_bf16": False}}, torch.float32),
        ({"get_capabilities": lambda: {"neon": True}}, torch.float32),
        ({"_is_avx512_bf16_supported": lambda: True}, torch.bfloat16),
        ({"_is_avx512_bf16_supported": lambda device: True}, torch.float32),
        ({"_is_avx512_bf16_supported": lambda: "no"}, torch.float32),
        ({}, torch.float32),
    ],
)
def test_bfloat16_is_chosen_only_on_a_clear_yes(monkeypatch, functions, dtype):
    for name in ("get_capabilities", "_is_avx512_bf16_supported"):
        monkeypatch.delattr(torch.cpu, name, raising=False)
    for name, function in functions.items():
        monkeypatch.setattr(torch.cpu, name, function, raising=False)
    assert choose_dtype("auto", CPU) == dtype
