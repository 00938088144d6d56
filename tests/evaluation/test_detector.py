import csv
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from torchvision.transforms import v2

import cgfast
from cgfast import Detector, evaluate
from cgfast.evaluation.heatmap import _targets, heat_map
from cgfast.evaluation.inputs import Input
from tests.helpers import SMALL, encode, picture, pillow, write

RED, BLUE = (50, 0, -50), (-50, 0, 50)


@pytest.fixture(scope="module")
def detector(detector_run):
    return Detector.load(detector_run, "cpu")


def table(predictions):
    return np.array([list(each.probabilities.values()) for each in predictions])


def test_it_matches_plain_torchvision(two_threads, detector_run, toy):
    model = torchvision.models.resnet18(num_classes=2).eval()
    model.load_state_dict(safetensors.torch.load_file(detector_run / "model.safetensors"))
    steps = (
        v2.Resize(37),
        v2.CenterCrop(32),
        v2.ToImage(),
        v2.ToDtype(torch.float32, True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    )
    files, ours = sorted((toy / "test").glob("*/*")), Detector.load(detector_run, "cpu", scoring="center")
    logits = model(torch.stack([v2.Compose(steps)(Image.open(file)) for file in files])).detach()
    assert np.allclose(table(ours.predict(files)), (logits / (ours.temperature or 1)).softmax(1), atol=0.01)


def test_every_kind_of_input_and_evaluate_agree(two_threads, detector, toy):
    files = sorted((toy / "test").glob("*/*"))
    outcome = evaluate(detector, cgfast.open_dataset(toy / "test.beton"))
    assert outcome.accuracy > 0.9 and outcome.calibrated
    for given in (toy / "test", str(toy / "test.beton"), files, map(pillow, files), map(Image.open, files)):
        assert np.allclose(table(detector.predict(given)), outcome.verdicts.probabilities, atol=1e-5)
    assert np.allclose(table(detector.predict(pillow(files[3]))), outcome.verdicts.probabilities[3], atol=1e-5)
    with pytest.raises(cgfast.CgfastError, match="uint8"):
        detector.predict(np.zeros((8, 8, 3)))


@pytest.mark.parametrize("scoring", ["center", "ten", "tiled"])
def test_any_size_is_judged_and_odd_ones_are_flagged(detector_run, scoring):
    found = Detector.load(detector_run, scoring=scoring).predict(
        [picture(0, *shape, RED) for shape in ((1, 1), (50, 900), (700, 600))]
    )
    assert [bool(each.warning) for each in found] == [True, False, True] and found[1].label == "cg"


def test_a_bad_file_is_reported_and_the_rest_go_on(detector_run, toy, tmp_path, cli):
    odd = write(tmp_path / "=1+1 \x1b[31m.jpg", encode(picture(0, tint=BLUE)))
    words = "predict", detector_run, write(tmp_path / "bad.jpg", b"x"), odd, tmp_path / "gone.jpg"
    (found,) = cli(*words, "--json", fails="gone.jpg").objects
    assert found.keys() == {"path", "label", "probabilities"} and (found["path"], found["label"]) == (str(odd), "photo")
    assert "\x1b" not in cli(*words, fails="gone.jpg").out
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        (row,) = csv.DictReader(cli("predict", detector_run, odd.name, "--csv").out.splitlines())
    assert row["path"].startswith("'=1+1") and float(row["photo"]) == pytest.approx(
        found["probabilities"]["photo"], abs=1e-5
    )


def test_classes_match_by_name(detector_run, toy, tmp_path, cli):
    shutil.copytree(toy / "test/photo", tmp_path / "set/photo")
    (results,) = cli("evaluate", detector_run, "--data", tmp_path / "set", "--json").objects
    assert results["accuracy"] > 0.8 and results["auc"] is None
    shutil.copytree(toy / "test/cg", tmp_path / "set/render")
    cli("evaluate", detector_run, "--data", tmp_path / "set", fails="'render', which is not one of: cg, photo")


def test_training_images_are_refused_in_any_form(detector_run, toy, tmp_path, cli):
    shutil.copytree(toy / "test", tmp_path / "set")
    write(tmp_path / "set/cg/renamed.png", encode(pillow(toy / "train/cg/00.jpg"), "PNG"))
    cli("convert", tmp_path / "set", tmp_path / "small.beton", "--short-side", 30)
    for data in (tmp_path / "set", tmp_path / "small.beton"):
        cli(
            "evaluate",
            detector_run,
            "--data",
            data,
            fails="1 of the 17 test images were in the training set (cg/renamed.png)",
        )
    assert "flatter" in cli("evaluate", detector_run, "--data", tmp_path / "set", "--allow-seen").out


def test_a_runs_processing_is_applied_once_wherever_images_come_from(toy, tmp_path, cli):
    for name in ("train", "test"):
        cli("convert", toy / name, tmp_path / f"{name}.beton", "--short-side", 40, "--jpeg-quality", 30)
    cli("train", "linear", "--init", "scratch", "--data", tmp_path / "train.beton", "--out", tmp_path / "run", *SMALL)
    detector = Detector.load(tmp_path / "run")
    expected = table(detector.predict(toy / "test"))
    for data in (tmp_path / "test.beton", toy / "test.beton"):
        assert np.allclose(evaluate(detector, cgfast.open_dataset(data)).verdicts.probabilities, expected, atol=1e-6)
        assert np.allclose(table(detector.predict(data)), expected, atol=1e-6)
    assert [bool(each.warning) for each in detector.predict([picture(0, 10, 10), picture(0, 400, 400)])] == [
        True,
        False,
    ]
    cli("predict", tmp_path / "run", toy / "test", "--false-alarm", 0.1, fails="--val-data")


def test_a_false_alarm_rate_is_set_on_validation_photos(detector, detector_run, toy, cli):
    labels = [each.label for each in detector.predict(toy / "val/photo", false_alarm=0.25)]
    assert labels.count("cg") in (4, 5)  # of 20; the fifth lies on the threshold itself
    cli("evaluate", detector_run, "--data", toy / "val", "--false-alarm", 0.25, fails="chose the threshold")
    cli("predict", detector_run, toy / "test", "--false-alarm", 0.01, fails="at least 99 validation photos")


def test_the_heat_map_finds_the_rendered_half(detector, detector_run, tmp_path, cli):
    pixels = np.hstack([picture(0, 48, 96, RED), picture(1, 48, 96, BLUE)])
    odds = heat_map(detector, pixels, photo=1)
    assert odds.shape == (48, 192) and np.nanmean(odds[:, :70]) > 0 > np.nanmean(odds[:, -70:])
    files = [write(tmp_path / folder / "x.png", encode(pixels, "PNG")) for folder in "ab"]
    cli("predict", detector_run, *files, "--heatmap", tmp_path / "maps")
    assert [Image.open(each).size for each in (tmp_path / "maps").iterdir()] == [(192, 48)] * 2
    cli("predict", detector_run, *files, "--heatmap", tmp_path / "maps", fails="--overwrite")


def test_the_report_is_self_contained_and_keeps_names_as_text(detector_run, toy, tmp_path, cli):
    shutil.copytree(toy / "test", tmp_path / "set")
    write(tmp_path / 'set/cg/<script>"&.jpg', encode(picture(0, tint=BLUE)))
    words = (
        "evaluate",
        detector_run,
        "--data",
        tmp_path / "set",
        "--robustness",
        "--report",
        tmp_path / "r.html",
        "--json",
    )
    (results,) = cli(*words).objects
    assert len(results["robustness"]) == 11
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "r.html").read_text())
    assert 'cg/<script>"&.jpg' in texts and not {"script", "link"} & {name for name, _ in tags}
    sources = [dict(attributes)["src"] for name, attributes in tags if name == "img"]
    assert len(sources) >= 3 and all(source.startswith("data:") for source in sources)


def test_each_row_of_the_sweep_scores_images_that_were_changed_as_it_says(detector_run, toy, tmp_path):
    class Recorder:
        """Calls an image a render unless it has the very pixels of the test set."""

        batch_size = 1

        def views(self, pixels):
            seen.append(pixels)
            return np.array([[0.0, 1.0] if np.array_equal(pixels, photo) else [1.0, 0.0]])

        def __call__(self, views):
            return views

    detector, seen = Detector.load(detector_run), []
    detector.classifier, photo = Recorder(), picture(0, 54, 44)
    manifest = write(tmp_path / "one.csv", "path,label\none.png,photo")
    write(tmp_path / "one.png", encode(photo, "PNG"))
    results = evaluate(detector, manifest, robustness=True)
    assert results.accuracy == 1 and {row.accuracy for row in results.robustness} == {0}

    for row, pixels in zip(results.robustness, seen[1:], strict=True):
        if row.change == "JPEG quality":
            assert np.array_equal(pixels, pillow(encode(photo, quality=row.level)))
        elif row.change == "noise":
            assert (pixels - photo.astype(float)).std() == pytest.approx(row.level, rel=0.05)
            assert abs((pixels - photo.astype(float)).mean()) < 0.05 * row.level
        else:
            width = 512 if row.change == "equalised" else round(44 * row.level)
            resized = Image.fromarray(photo).resize((width, round(54 * width / 44)), Image.Resampling.BICUBIC)
            assert np.array_equal(pixels, pillow(encode(resized, quality=75)) if width == 512 else resized)


def test_heat_maps_of_one_name_are_numbered_in_one_pass(tmp_path):
    names = ["x.png-2", *["x.png"] * 20_000]
    targets = _targets((Input(f"{number}/{name}", None, None) for number, name in enumerate(names)), tmp_path)
    assert len(targets) == len(names)
    assert [each.name.partition(".heat")[0] for each in targets][:4] == ["x.png-2", "x.png", "x.png-3", "x.png-4"]


def test_an_exported_backbone_loads_into_torchvision_and_timm(detector_run, tmp_path, cli):
    for name in ("b.pth", "b.safetensors"):
        cli("export", detector_run, tmp_path / name)
    ours, theirs = torchvision.models.resnet18().eval(), timm.create_model("resnet18", num_classes=0).eval()
    ours.fc = torch.nn.Identity()
    ours.load_state_dict(torch.load(tmp_path / "b.pth", weights_only=True))
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "b.safetensors"))
    assert torch.equal(
        ours.conv1.weight, safetensors.torch.load_file(detector_run / "model.safetensors")["conv1.weight"]
    )
    assert torch.allclose(ours(images := torch.randn(1, 3, 32, 32)), theirs(images), atol=1e-5)


def test_onnx_gives_the_same_probabilities(detector, detector_run, tmp_path, cli):
    import onnxruntime

    cli("export", detector_run, tmp_path / "d.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "d.onnx")
    for image in (picture(1), picture(2, 40, 200)):
        (pooled,) = session.run(["pooled"], {"crops": detector.crops(image)})
        assert np.allclose(pooled, table(detector.predict(image)), atol=1e-4)
    assert b"site-packages" not in (tmp_path / "d.onnx").read_bytes()


@pytest.mark.gpu
def test_a_gpu_gives_the_same_probabilities(detector, detector_run, toy):
    on_gpu = Detector.load(detector_run, "cuda")
    assert np.allclose(table(on_gpu.predict(toy / "test")), table(detector.predict(toy / "test")), atol=5e-3)
