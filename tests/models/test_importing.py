import argparse
import collections
import dataclasses
import enum
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

from cgfast import CgfastError
from cgfast.models.importing import from_timm, load_safely, read_backbone, recognise_resnet
from cgfast.models.network import RESNETS, Network, backbone_only


class AttributeDict(dict):
    pass


class Layers(list):
    pass


class Stage(enum.Enum):
    FIT = "fit"


@dataclasses.dataclass(frozen=True, slots=True)
class Schedule:
    warmup: int


SETTINGS = AttributeDict(
    args=argparse.Namespace(lr=np.float64(0.1), root=Path("data")),
    by_stage={Stage.FIT: np.arange(3), Path("best.ckpt"): torch.tensor(0.5)},
    schedule=Schedule(5),
    layers=Layers([1, 2]),
    recent=collections.deque([0.5]),
    cache=collections.defaultdict(dict, env={}),
    activation=torch.nn.ReLU,
)


@pytest.fixture(scope="module")
def resnet():
    with torch.device("meta"):
        model = torchvision.models.resnet18(num_classes=3)
    model.load_state_dict(other(model.state_dict()), assign=True)
    return model


@pytest.fixture(scope="module")
def weights(resnet):
    return resnet.state_dict()


@pytest.fixture
def read(tmp_path):
    def save_and_read(saved, architecture=None):
        torch.save(saved, tmp_path / "w.ckpt")
        return read_backbone(tmp_path / "w.ckpt", architecture)

    return save_and_read


def prefixed(weights, prefix, head=True):
    return {prefix + key: value for key, value in (weights if head else backbone_only(weights)).items()}


def other(weights):
    """Each tensor repeats one value, which torch.save stores once, so the files are small."""
    return {key: torch.rand(()).to(value.dtype).expand(value.shape) for key, value in weights.items()}


def lightning(state_dict):
    callbacks = {"ModelCheckpoint{}": {"best_model_score": torch.tensor(0.5), "dirpath": Path("runs")}}
    return {"epoch": 9, "state_dict": state_dict, "callbacks": callbacks, "hyper_parameters": SETTINGS}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert all(torch.equal(value, expected[key]) for key, value in found.items())


WRAPPINGS = {
    "torchvision": lambda w: w,
    "compiled DDP": lambda w: {"epoch": 3, "state_dict": prefixed(w, "module._orig_mod.")},
    "VISSL": lambda w: {
        "classy_state_dict": {"base_model": {"model": {"trunk": prefixed(w, "_feature_blocks.", False), "heads": {}}}}
    },
    "VISSL trunk": lambda w: {"model_state_dict": prefixed(w, "trunk.base_model._feature_blocks.", False)},
    "MoCo": lambda w: {
        "arch": "resnet18",
        "state_dict": prefixed(other(w), "module.encoder_k.")
        | prefixed(w, "module.encoder_q.")
        | {"module.queue": torch.ones(2)},
    },
    "DINO": lambda w: {"teacher": prefixed(other(w), "backbone."), "student": prefixed(w, "module.backbone.")},
    "timm": lambda w: {
        "arch": "resnet18.a1_in1k",
        "state_dict_ema": other(w),
        "state_dict": w,
        "args": argparse.Namespace(model="resnet18"),
    },
    "Lightning": lambda w: lightning(prefixed(w, "net.") | {"criterion.weight": torch.ones(2)}),
    "Lightning with EMA": lambda w: lightning(prefixed(other(w), "model_ema.module.") | prefixed(w, "model.")),
    "one module, two names": lambda w: lightning(prefixed(w, "encoder.") | prefixed(w, "model.encoder.")),
    "only a teacher": lambda w: prefixed(w, "teacher."),
    "cgfast": lambda w: w | {"heads.0.weight": torch.ones(2)},
}


@pytest.mark.parametrize("tool", WRAPPINGS)
def test_weights_from_other_tools_load(weights, read, tool):
    architecture, found = read(WRAPPINGS[tool](weights))
    assert architecture == "resnet18"
    assert_same(found, backbone_only(weights))


@pytest.mark.parametrize(
    ("student", "copy"), [("backbone", "backbone_momentum"), ("student_backbone", "teacher_backbone")]
)
def test_lightlys_sequential_resnet_loads(resnet, weights, read, student, copy):
    layers = torch.nn.Sequential(*list(resnet.children())[:-1]).state_dict()
    heads = {"projection_head.layers.0.weight": torch.ones(2), "criterion.memory_bank.bank": torch.ones(2)}
    architecture, found = read(lightning(prefixed(other(layers), f"{copy}.") | prefixed(layers, f"{student}.") | heads))
    (network := Network(architecture, 2)).load_backbone(found, "w")
    assert architecture == "resnet18"
    assert_same(backbone_only(network.weights()), backbone_only(weights))


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "test_convnext", "test_resnet.r160_in1k"])
def test_timms_checkpoint_gives_its_architecture(read, name):
    model = timm.create_model(name, num_classes=3)
    saved = {"arch": name, "state_dict": model.state_dict(), "args": argparse.Namespace(model=name)}
    model.reset_classifier(0)
    architecture, found = read(saved)
    assert architecture == f"timm:{name}"
    assert_same(found, model.state_dict())


def test_a_model_that_does_not_name_itself_needs_its_architecture(read):
    weights = timm.create_model("test_vit", num_classes=0).state_dict()
    saved = lightning(prefixed(weights, "backbone.vit.") | {"backbone.mask_token": torch.ones(2)})
    assert_same(read(saved, "timm:test_vit")[1], weights)
    with pytest.raises(CgfastError, match=r"not one of torchvision's ResNets.*give `model`"):
        read(saved)


@pytest.mark.parametrize("prefix", ["", "model."])
def test_loading_is_strict(weights, tmp_path, prefix):
    renamed = {prefix + key.replace("layer4.1.bn2", "extra"): value.contiguous() for key, value in weights.items()}
    safetensors.torch.save_file(renamed, tmp_path / "w.bin")
    with pytest.raises(CgfastError, match=r"missing: layer4.1.bn2.*unexpected: extra"):
        read_backbone(tmp_path / "w.bin", None)


def test_a_momentum_copy_does_not_stand_in_for_an_incomplete_backbone(weights, read):
    saved = prefixed(weights, "backbone.") | prefixed(other(weights), "backbone_momentum.")
    del saved["backbone.conv1.weight"]
    with pytest.raises(CgfastError, match=r"missing: conv1\.weight"):
        read(saved)


def test_weights_of_another_architecture_are_refused(weights, read):
    with pytest.raises(CgfastError, match=r"do not fit resnet50 \(missing: layer1.*wrong shape: layer1"):
        read(prefixed(weights, "net."), "resnet50")


def test_two_backbones_are_refused_by_name(weights, read):
    with pytest.raises(CgfastError, match=r"2 different backbones \(left\.\*, right\.\*\)"):
        read(prefixed(weights, "left.") | prefixed(other(weights), "right."))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_are_refused(weights, read, value):
    with pytest.raises(CgfastError, match=r"not finite \(bn1\.bias\)"):
        read(weights | {"bn1.bias": torch.tensor([0.0] * 63 + [value])})


@pytest.mark.parametrize("saved", [torch.nn.Linear(1, 1), {"model": torch.nn.Linear(1, 1)}, [torch.ones(1)], {}])
def test_a_file_without_a_state_dict_is_refused(read, saved):
    with pytest.raises(CgfastError, match="holds no state_dict"):
        read(saved)


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_weights_file_cannot_run_code(read, tmp_path):
    with pytest.raises(CgfastError, match="could run code"):
        read({"state_dict": Call(os.mkdir, str(tmp_path / "sprung"))})
    assert not (tmp_path / "sprung").exists()


def test_what_lies_beside_the_weights_is_neither_called_nor_imported(weights, tmp_path, monkeypatch):
    (tmp_path / "their_project.py").write_text("class Settings: pass")
    monkeypatch.syspath_prepend(tmp_path)
    path, sprung = tmp_path / "w.ckpt", tmp_path / "sprung"
    calls = [Call(shutil.copyfile, __file__, str(sprung)), Call(exec, f"open({str(sprung)!r}, 'w')")]
    torch.save({"state_dict": weights, "calls": calls, "args": __import__("their_project").Settings()}, path)
    del sys.modules["their_project"]
    allowed = set(torch.serialization.get_safe_globals())
    assert read_backbone(path, None)[0] == "resnet18"
    assert not sprung.exists() and "their_project" not in sys.modules
    assert not any("their_project" in str(each) for each in set(torch.serialization.get_safe_globals()) - allowed)
    with pytest.raises(CgfastError, match="could run code"):
        load_safely(path)


def test_objects_in_torchs_old_format_are_refused(weights, tmp_path):
    torch.save(lightning(weights), tmp_path / "w.ckpt", _use_new_zipfile_serialization=False)
    with pytest.raises(CgfastError, match="save only the state_dict"):
        read_backbone(tmp_path / "w.ckpt", None)


@pytest.mark.parametrize("name", RESNETS)
def test_every_resnet_is_recognised(name):
    with torch.device("meta"):
        assert recognise_resnet(torchvision.models.get_model(name).state_dict(), "w") == name


@pytest.mark.full
def test_published_weights_load_into_torchvisions_architecture():
    try:
        architecture, found = from_timm("timm:resnet18.a1_in1k")
    except CgfastError as error:
        pytest.skip(str(error))  # no way to the model hub
    (network := Network(architecture, 2).eval()).load_backbone(found, "timm")
    images = torch.randn(1, 3, 64, 64)
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()(images)
    assert architecture == "resnet18" and torch.allclose(network.features(images), expected, atol=1e-5)
