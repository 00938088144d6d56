"""The default detector's recipe, on a tiny ViT; and the built-in detector."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from torchvision.transforms import functional

import cgfast
from cgfast.data.subsets import Subset
from cgfast.errors import CgfastError
from cgfast.evaluation.calibration import read_validation
from cgfast.evaluation.export import export_run
from cgfast.evaluation.history import read_history
from cgfast.loading.views import views_of
from cgfast.models.network import Network, backbone_only
from cgfast.runs import backbone
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import BUILTIN_FOLDER, read_card, read_model
from cgfast.train import features
from cgfast.train.probe import SQUARES_SCALE
from tests.helpers import TINY, distance, encode, picture, write

VIT = "timm:test_vit"


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """Keywords that start from a ViT's weights."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("vit") / "vit.safetensors"
    safetensors.torch.save_file(backbone_only(Network(VIT, 1).weights()), path)
    return {"init": path, "model": VIT, "size": 32, "precision": "fp32", "device": "cpu"}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Twelve sources, each of its own colour, which says nothing about the class of another source."""
    root, rows = tmp_path_factory.mktemp("sources"), ["path,label,source"]
    for source, tint in enumerate(np.random.default_rng(0).integers(0, 220, (12, 3), np.uint8)):
        for number in range(4):
            write(root / f"{source}-{number}.png", encode(picture((source, number)) // 8 + tint, "PNG"))
            rows.append(f"{source}-{number}.png,{('cg', 'photo')[source % 2]},s{source}")
    return write(root / "manifest.csv", "\n".join(rows))


@pytest.mark.parametrize("shape", [(48, 64), (301, 97), (32, 32), (20, 45)])
def test_the_square_is_torchvisions(shape):
    pixels = picture(0, *shape)
    resized = functional.resize(Image.fromarray(pixels), 32, functional.InterpolationMode.BICUBIC)
    assert distance(views_of(pixels, 32, "resized", "square")[0], np.array(functional.center_crop(resized, 32))) <= 2


@pytest.mark.parametrize("stage", ["linear", "finetune"])
def test_without_init_or_model_it_starts_from_clip(stage, toy, vit, tmp_path, monkeypatch):
    asked = []
    weights = safetensors.torch.load_file(vit["init"])
    monkeypatch.setattr(backbone, "from_timm", lambda name: asked.append(name) or (VIT, weights))
    run = getattr(cgfast.train, stage)(toy / "train.beton", tmp_path / "run", size=32, max_steps=1)
    assert asked == ["timm:vit_base_patch16_clip_224.openai"]
    assert json.loads((run.path / "config.json").read_text())["recipe"] == "foundation"
    assert cgfast.evaluate(run, toy / "test.beton").balanced_accuracy == 1


def test_a_run_that_began_with_the_former_default_keeps_it(toy, tmp_path, monkeypatch):
    asked, weights = [], backbone_only(Network(TINY["model"], 1).weights())
    monkeypatch.setattr(backbone, "from_timm", lambda name: asked.append(name) or (TINY["model"], weights))
    for recipe in ("fast", None, None):
        cgfast.train.linear(toy / "train.beton", tmp_path, size=32, recipe=recipe)
    assert asked == ["timm:resnet50"] * 3


def test_the_head_is_ridge_regression_on_the_class_tokens(toy, vit, tmp_path):
    run = cgfast.train.linear(toy / "train.beton", tmp_path, degrade=False, **vit)
    detector, data = cgfast.Detector.load(run, precision="fp32"), cgfast.open_dataset(toy / "train.beton")
    crops = np.concatenate([detector.crops(data.image(index)) for index in range(len(data))])
    rows = detector.classifier.frozen.features(torch.from_numpy(crops)).double().numpy()
    rows = (rows - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5)
    model = Ridge(rows.shape[1] / run.metrics["inverse_penalty"]).fit(rows, np.eye(2)[data.labels])
    expected = torch.tensor(SQUARES_SCALE * model.predict(rows) / detector.temperature).softmax(1)
    assert np.allclose([list(each.probabilities.values()) for each in detector.predict(data)], expected, atol=1e-3)


def test_the_temperature_is_set_on_other_sources(sources, vit, tmp_path):
    """Recognising a source must not pass for confidence."""
    anonymous = write(sources.with_name("anonymous.csv"), sources.read_text().replace("source", "origin", 1))
    by_source, by_image = (cgfast.train.linear(data, tmp_path / data.stem, **vit) for data in (sources, anonymous))
    assert by_source.metrics["val_accuracy"] < by_image.metrics["val_accuracy"]
    assert cgfast.Detector.load(by_source).temperature > cgfast.Detector.load(by_image).temperature


def test_images_that_the_backbone_has_learnt_calibrate_nothing(sources, vit, tmp_path):
    first = cgfast.train.finetune(sources, tmp_path / "first", epochs=1, **vit)
    second = cgfast.train.linear(sources, tmp_path / "second", **vit | {"init": first})
    assert "val_accuracy" not in second.metrics and cgfast.Detector.load(second).temperature is None


def test_every_class_has_its_share_of_degraded_copies(sources):
    paths = sorted(sources.parent.glob("*.png"))
    rows = [f"{path.name},{'cg' if number % 3 else 'photo'}" for number, path in enumerate(paths)]
    data = cgfast.open_dataset(write(sources.with_name("in-turns.csv"), "\n".join(["path,label", *rows])))
    assert np.bincount(data.labels[list(features.degraded_samples_of(Subset.whole(data)))]).tolist() == [11, 5]


def test_a_loaded_detector_does_not_follow_its_file(toy, vit, tmp_path):
    detector = cgfast.Detector.load(cgfast.train.linear(toy / "train.beton", tmp_path, **vit), precision="fp32")
    before = detector.predict(picture(0))
    with detector.folder.model.open("r+b") as file:
        file.write(bytes(detector.folder.model.stat().st_size))
    assert detector.predict(picture(0)) == before


def test_clips_weights_from_a_file_get_its_activation(vit, monkeypatch):
    monkeypatch.setattr(backbone, "read_backbone", lambda path, model: (model, {}))
    found = backbone.load_backbone(str(vit["init"]), "timm:vit_base_patch16_clip_224.openai")
    assert found.architecture == "timm:vit_base_patch16_clip_quickgelu_224.openai"


def test_folds_compute_each_feature_once_and_store_one_backbone(sources, vit, tmp_path, monkeypatch):
    computed, compute = [], features.Features.compute
    monkeypatch.setattr(features.Features, "compute", lambda self, some: computed.extend(some) or compute(self, some))
    out, table = tmp_path / "run", tmp_path / "rows.csv"
    cgfast.train.linear(sources, out, folds=3, group_by="source", csv=table, **vit)
    assert len(computed) == len(set(computed)) == 48 + 48 // features.DEGRADED_EVERY
    assert max(path.stat().st_size for path in out.glob("fold-*/model.safetensors")) < 10_000

    header, *rows = (line.split(",") for line in table.read_text().splitlines())
    first = dict(zip(header, rows[0], strict=True))
    fold = out / f"fold-{first['fold']}"
    (judged,) = cgfast.Detector.load(fold, precision="fp32").predict(sources.parent / first["path"])
    assert judged.probabilities["cg"] == pytest.approx(float(first["cg"]), abs=1e-4)
    assert cgfast.train.linear(sources, tmp_path / "next", **vit | {"init": fold}).path.exists()

    with pytest.raises(CgfastError, match="choose one of the runs"):
        cgfast.train.linear(sources, tmp_path / "last", init=out)

    RunFolder(out).backbone.unlink()
    cgfast.train.linear(sources, out, folds=3, group_by="source", **vit)
    assert cgfast.Detector.load(fold).classes == ["cg", "photo"]
    with pytest.raises(CgfastError, match=r"backbone\.safetensors is missing"):
        cgfast.Detector.load(shutil.copytree(fold, tmp_path / "moved"))
    safetensors.torch.save_file({"other": torch.ones(1)}, out / "folds-backbone.safetensors")
    with pytest.raises(CgfastError, match="not the backbone"):
        cgfast.Detector.load(fold)


def test_fine_tuning_starts_as_the_probe_and_moves_only_late_blocks(toy, vit, tmp_path):
    data, brief = toy / "train.beton", {"epochs": 2, "batch_size": 16}
    probe = cgfast.train.linear(data, tmp_path / "probe", **vit)
    still = cgfast.train.finetune(data, tmp_path / "still", learning_rate=0, max_steps=1, **brief, **vit)
    verdicts = [cgfast.evaluate(run, toy / "test.beton").verdicts.probabilities for run in (probe, still)]
    assert np.allclose(*verdicts, atol=1e-4)

    cgfast.train.finetune(data, tmp_path / "resumed", max_steps=1, **brief, **vit)
    runs = [cgfast.train.finetune(data, tmp_path / name, **brief, **vit) for name in ("whole", "resumed")]
    (whole, card), (resumed, _) = (read_model(run.path / "model.safetensors") for run in runs)
    assert all(torch.equal(value, resumed[key]) for key, value in whole.items())
    moved = [key for key, value in safetensors.torch.load_file(vit["init"]).items() if not value.equal(whole[key])]
    assert {key.split(".")[1] for key in moved} == {str(card.blocks[-1] - 2), str(card.blocks[-1] - 1)}


def test_fine_tuning_ends_with_a_probe_of_the_tuned_backbone(toy, vit, tmp_path):
    tuned = cgfast.train.finetune(toy / "train.beton", tmp_path / "tuned", epochs=1, learning_rate=0.01, **vit)
    export_run(tuned.path, tmp_path / "tuned.safetensors")
    probe = cgfast.train.linear(
        toy / "train.beton", tmp_path / "probe", **vit | {"init": tmp_path / "tuned.safetensors"}
    )
    verdicts = [cgfast.evaluate(run, toy / "test.beton").verdicts.probabilities for run in (probe, tuned)]
    assert np.allclose(*verdicts, atol=1e-4)


@pytest.mark.gpu
def test_on_cuda_it_gives_the_cpus_detector(toy, vit, tmp_path):
    found = []
    for device in ("cpu", "cuda"):
        run = cgfast.train.finetune(toy / "test.beton", tmp_path / device, epochs=1, **vit | {"device": device})
        found.append(cgfast.Detector.load(run, device).predict(toy / "val/cg/00.jpg")[0].probabilities["cg"])
    assert found[0] == pytest.approx(found[1], abs=0.01)


def test_the_recipe_refuses_other_backbones(toy, tmp_path):
    for model in (TINY["model"], VIT):
        with pytest.raises(CgfastError, match="needs a pretrained ViT"):
            cgfast.train.linear(toy / "train.beton", tmp_path, init="scratch", model=model, recipe="foundation")


@pytest.mark.full
def test_the_exported_detector_agrees(toy, vit, tmp_path, cli):
    import onnxruntime

    run, image = cgfast.train.linear(toy / "train.beton", tmp_path / "run", **vit), toy / "test/cg/00.jpg"
    cli("export", run.path, tmp_path / "x.onnx")
    detector = cgfast.Detector.load(run)
    (pooled,) = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(["pooled"], {"crops": detector.crops(image)})
    assert np.allclose(pooled, list(detector.predict(image)[0].probabilities.values()), atol=2e-3)


def test_the_builtin_files_are_whole_and_say_what_they_are():
    folder = RunFolder(BUILTIN_FOLDER)
    card = read_card(folder.model)
    assert len(read_history(folder, card).labelled.digests) == len(read_validation(folder, card)[1]) == 1067
    page = (BUILTIN_FOLDER / "CARD.md").read_text()
    assert all(paragraph in page for paragraph in card.about)
    for words in ("model-labelled", "not a detector of AI-generated", "not proof", "may have met", "| coco |"):
        assert words in page


@pytest.mark.full
def test_builtin_judges_new_sources_and_refuses_to_be_tested_on_its_own(shared, cli):
    renders = sorted((shared / "data/renderers").glob("*/*.webp"))[::60]
    photos = sorted((shared / "data/photos").rglob("*.JPEG"))[::125]
    labels = [each["label"] for each in cli("predict", "builtin", *renders, *photos, "--json").objects]
    assert labels == ["cg"] * len(renders) + ["photo"] * len(photos)
    assert "not proof" in cli("predict", "builtin", photos[0], "--false-alarm", 0.01).err
    cli("evaluate", "builtin", "--data", shared / "data/many-sources", fails="--allow-seen")
