"""Weights by timm's name, by the hub's and from folders, with a local server for the hub; ViTs at any size."""

import hashlib
import json
import logging
import re
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants
from torchvision.transforms.functional import normalize

from cgfast import CgfastError, Detector, progress
from cgfast.models.importing import from_timm
from cgfast.models.importing.configs import as_published
from cgfast.models.network import Network, check_size
from cgfast.models.timm_models import TimmModel
from cgfast.runs.backbone import load_backbone
from tests.helpers import equal, picture, write

NAME = "test_vit.r160_in1k"
CLIP = "vit_base_patch32_clip_224.openai"
MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def published():
    return timm.create_model(NAME).state_dict()


def headless(tensors):
    return {key: value for key, value in tensors.items() if not key.startswith("head.")}


def folder_of(path, tensors, file="model.safetensors", **config):
    write(
        path / "config.json", json.dumps({"architecture": "test_vit", "pretrained_cfg": {"tag": "r160_in1k"}} | config)
    )
    write(path / file, safetensors.torch.save(tensors))
    return path


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folders under `.root` as repositories, to an empty cache."""
    state = SimpleNamespace(root=tmp_path / "served", requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.requests.append(self.path)
            file = state.root / self.path[1:].replace("/resolve/main", "")
            self.body = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if self.body else 404)
            self.send_header("Content-Length", str(len(self.body)))
            self.send_header("ETag", hashlib.sha256(self.body).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home/hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
        yield state
        server.shutdown()


@pytest.mark.parametrize(
    ("init", "file"),
    [
        (f"timm:{NAME}", "model.safetensors"),
        (f"hf-hub:timm/{NAME}", "model.safetensors"),
        (f"timm:hf-hub:timm/{NAME}", "open_clip_model.safetensors"),
    ],
)
def test_a_download_is_shown_and_happens_once(hub, published, caplog, monkeypatch, init, file):
    folder_of(hub.root / "timm" / NAME, published, file)
    monkeypatch.setattr(progress, "LOG_INTERVAL_S", 0)
    caplog.set_level(logging.INFO, "cgfast")
    architecture, found = from_timm(init)
    assert architecture == f"timm:{NAME}" and equal(found, headless(published))
    assert re.search(rf"downloading timm/{NAME}: {file}, 1\.\d MB", caplog.text)
    assert re.search(r"download: 100% .* MB/s", caplog.text)
    caplog.clear()
    hub.requests.clear()
    assert equal(from_timm(init)[1], found) and not hub.requests and not caplog.text


@pytest.mark.parametrize("is_offline", [False, True])
@pytest.mark.parametrize("init", [f"timm:{NAME}", f"hf-hub:someone/{NAME}"])
def test_the_advice_after_a_failed_download_works(hub, published, tmp_path, monkeypatch, init, is_offline):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    with pytest.raises(CgfastError, match=rf"fetch http://\S+/{NAME}/resolve/main/") as failure:
        from_timm(init)
    place = Path(str(failure.value).partition("put it in ")[2])
    for file in folder_of(tmp_path / "fetched", published).iterdir():
        if file.name in str(failure.value):
            write(place / file.name, file.read_bytes())
    assert equal(from_timm(init)[1], headless(published))


def test_the_advice_for_clip_names_the_file_that_the_hub_has(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CgfastError, match=f"timm/{CLIP}/resolve/main/open_clip_model.safetensors"):
        from_timm("timm:vit_base_patch32_clip_quickgelu_224.openai")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (CLIP, "vit_base_patch32_clip_quickgelu_224.openai"),
        ("vit_large_patch14_clip_quickgelu_336.openai", "vit_large_patch14_clip_quickgelu_336.openai"),
        ("vit_huge_patch14_clip_378.dfn5b", "vit_huge_patch14_clip_quickgelu_378.dfn5b"),
        ("vit_base_patch32_clip_224.openai_ft_in1k", "vit_base_patch32_clip_224.openai_ft_in1k"),
    ],
)
def test_weights_published_for_quick_gelu_get_it(name, expected):
    assert as_published(TimmModel(name)).name == expected


def test_a_stored_architecture_is_taken_at_its_word():
    assert type(Network.outline(f"timm:{CLIP}").backbone.blocks[0].mlp.act).__name__ == "GELU"


def test_a_folders_config_is_honoured_by_its_run_and_its_export(tmp_path, toy, cli):
    arguments = {"depth": 2, "img_size": 64, "global_pool": "avg"}
    theirs = timm.create_model("test_vit", **arguments).state_dict()
    config = {"model_args": {"depth": 2}, "global_pool": "avg"}
    config["pretrained_cfg"] = {"mean": MEAN, "std": STD, "input_size": [3, 64, 64]}
    folder = folder_of(tmp_path / "model", theirs, **config)
    write(folder / "open_clip_config.json", '{"model_cfg": {"quick_gelu": true, "vision_cfg": {}}}')
    assert load_backbone(str(folder / "model.safetensors"), None).architecture.startswith('timm:test_vit{"act_layer"')
    flags = "--size 32 --start-size 16 --batch-size 8 --max-steps 2 --precision fp32 --device cpu --compile off"
    cli("train", "finetune", "--data", toy / "train.beton", "--out", tmp_path / "run", "--init", folder, *flags.split())
    shutil.rmtree(folder)

    line = cli("export", tmp_path / "run", tmp_path / "b.safetensors").out
    model = eval(line.partition("load it into ")[2], {"timm": timm}).eval()
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "b.safetensors"))
    assert (model.pretrained_cfg["mean"], model.pretrained_cfg["std"], model.global_pool) == (MEAN, STD, "avg")
    assert type(model.blocks[0].mlp.act).__name__ == "QuickGELU"
    backbone, pixels = load_backbone(str(tmp_path / "run"), None), torch.rand(2, 3, 32, 32)
    (network := Network.outline(backbone.architecture).eval()).load_backbone(backbone.weights, "run")
    expected = model(normalize(pixels, MEAN, STD))
    assert torch.allclose(network.features(normalize(pixels, *IMAGENET)), expected, atol=1e-4)
    assert Detector.load(tmp_path / "run", "cpu").predict(picture(0))[0].label


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_args": {"checkpoint_path": "x"}}, "cannot give test_vit.r160_in1k the arguments checkpoint_path"),
        ({"model_args": {"depth": 9}}, "missing: blocks.6"),
        ({"model_args": {"depth": "deep"}}, "cannot make"),
        ({"model_args": {"embed_dim": 32}}, "does not hold plain weights"),
        ({"model_args": {"in_chans": 1}}, "three channels"),
        ({"pretrained_cfg": {"std": [0, 0, 0]}}, "pretrained_cfg.std"),
        ({"architecture": "nonesuch"}, "timm has no model"),
        ({"architecture": None}, "does not describe a model of timm"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(tmp_path, published, config, message):
    with pytest.raises(CgfastError, match=message):
        load_backbone(str(folder_of(tmp_path, published, **config)), None)


def test_open_clips_activation_is_not_that_of_a_tower_from_timm(tmp_path, published):
    config = {"model_cfg": {"quick_gelu": True, "vision_cfg": {"timm_model_name": "test_vit"}}}
    write(folder_of(tmp_path, published) / "open_clip_config.json", json.dumps(config))
    assert load_backbone(str(tmp_path), None).architecture == f"timm:{NAME}"


def test_a_pickle_in_a_folder_runs_nothing(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"cls_token": Payload()}, folder_of(tmp_path, {}, "pytorch_model.bin") / "pytorch_model.bin")
    with pytest.raises(CgfastError, match="does not hold plain weights"):
        load_backbone(str(tmp_path), None)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("size", [48, 192])
def test_a_vit_at_any_size_is_timms_for_that_size(tmp_path, published, size):
    folder = folder_of(tmp_path, published)
    backbone, state = load_backbone(str(folder), None), torch.get_rng_state()
    (network := Network.outline(backbone.architecture).eval()).load_backbone(backbone.weights, folder)
    assert torch.equal(state, torch.get_rng_state())
    theirs = timm.create_model(f"local-dir:{folder}", pretrained=False, num_classes=0, img_size=size).eval()
    theirs.load_state_dict(timm.models.vision_transformer.checkpoint_filter_fn(headless(published), theirs))
    assert torch.equal(network.backbone(images := torch.randn(2, 3, size, size)), theirs(images))


def test_a_size_that_does_not_fit_gets_those_that_do():
    with pytest.raises(CgfastError, match="take 252 or 266"):
        check_size("timm:vit_small_patch14_dinov2", 256)
    with pytest.raises(CgfastError, match="its own size is 160"):
        check_size("timm:test_vit_relpos", 64)


@pytest.mark.full
def test_onnx_of_a_vit_at_another_size(tmp_path, published, toy, cli):
    import onnxruntime

    flags = f"--init {folder_of(tmp_path / 'model', published)} --size 48 --device cpu"
    cli("train", "linear", "--data", toy / "train.beton", "--out", tmp_path / "run", *flags.split())
    cli("export", tmp_path / "run", tmp_path / "d.onnx")
    detector = Detector.load(tmp_path / "run", "cpu")
    (pooled,) = onnxruntime.InferenceSession(tmp_path / "d.onnx").run(["pooled"], {"crops": detector.crops(picture(0))})
    assert np.allclose(pooled, list(detector.predict(picture(0))[0].probabilities.values()), atol=1e-3)


@pytest.mark.full
@pytest.mark.parametrize(
    ("init", "name", "overlay"),
    [
        (CLIP, "vit_base_patch32_clip_quickgelu_224.openai", {"hf_hub_filename": "open_clip_model.safetensors"}),
        ("hf-hub:timm/vit_small_patch14_dinov2.lvd142m", "vit_small_patch14_dinov2.lvd142m", {}),
    ],
)
def test_clip_and_dinov2_are_timms(monkeypatch, init, name, overlay):
    architecture, found = from_timm(f"timm:{init}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (network := Network.outline(architecture).eval()).load_backbone(found, init)
    size = 4 * network.backbone.patch_embed.patch_size[0]
    theirs = timm.create_model(name, pretrained=True, num_classes=0, img_size=size, pretrained_cfg_overlay=overlay)
    pixels, config = torch.rand(1, 3, size, size), theirs.pretrained_cfg
    expected = theirs.eval()(normalize(pixels, config["mean"], config["std"]))
    assert architecture == f"timm:{name}"
    assert torch.allclose(network.features(normalize(pixels, *IMAGENET)), expected, atol=1e-3)
