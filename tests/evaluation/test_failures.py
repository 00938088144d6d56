"""Finding out where a detector fails: scores by a column, a row an image, and the page of predictions."""

import csv
import json
import re
import shutil
from html import unescape
from types import SimpleNamespace

import numpy as np
import pytest

import cgfast
from cgfast import CgfastError
from cgfast.evaluation import gallery, inputs
from cgfast.evaluation.page import write_page
from tests.helpers import TINY, encode, picture, write


@pytest.fixture
def manifest(toy, tmp_path):
    """The two images of the source "=bad<" have the wrong label, and "both" has two of each class."""
    sources = ["=bad<"] * 2 + ["renders"] * 4 + ["both"] * 4 + ["photos"] * 4 + [""] * 2
    files = sorted((toy / "test").glob("*/*"))
    rows = [
        f"{file},{'photo' if source == '=bad<' else file.parent.name},{source},v"
        for file, source in zip(files, sources, strict=True)
    ]
    return write(tmp_path / "m.csv", "\n".join(["path,label,source,verdict", *rows]))


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_scores_by_a_column_and_a_row_an_image(detector_run, manifest, tmp_path, cli):
    words = "evaluate", detector_run, "--data", manifest, "--by", "source", "--csv", tmp_path / "rows.csv"
    (results,) = cli(*words, "--json", "--report", tmp_path / "r.html").objects
    by_value, rows = results["by_value"], read_rows(tmp_path / "rows.csv")
    assert next(iter(by_value)) == "=bad<" and by_value["=bad<"]["balanced_accuracy"] == 0
    assert by_value["both"]["samples_by_class"] == {"cg": 2, "photo": 2} and by_value["both"]["auc"] == 1
    assert by_value["photos"]["auc"] is None and by_value[""]["balanced_accuracy"] == 1
    assert "<td>=bad&lt;</td>" in (tmp_path / "r.html").read_text()

    assert list(rows[0]) == ["path", "label", "verdict", "cg", "photo", "source", "original_verdict"]
    assert [rows[0][name] for name in ("label", "verdict", "source")] == ["photo", "cg", "'=bad<"]
    assert np.mean([row["label"] == row["verdict"] for row in rows]) == results["accuracy"]
    assert np.mean([float(row["photo"]) for row in rows[:2]]) == pytest.approx(
        by_value["=bad<"]["true_class_probability"]
    )
    cli(*words, fails="--overwrite")
    assert re.search(r"\nsource .*\n=bad< +0.000 +2 +2 +- .*photo\n", cli(*words, "--overwrite").out)


def test_mistakes_are_refused_before_scoring(detector_run, manifest, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(cgfast.Detector, "score", None)
    for data, keywords, message in (
        (manifest, {"by": "sorce"}, "unknown `by` column 'sorce'; choose from source"),
        (toy / "test.beton", {"by": "source"}, "`by` needs a column of a manifest"),
        (manifest, {"csv": manifest, "overwrite": True}, "is an input"),
        (manifest, {"csv": tmp_path, "overwrite": True}, "is a folder"),
        (manifest, {"csv": tmp_path / "x", "report": tmp_path / "x"}, "is given as `report` too"),
    ):
        with pytest.raises(CgfastError, match=message):
            cgfast.evaluate(detector_run, data, **keywords)


def test_a_finished_cross_validation_tells_where_it_fails(manifest, tmp_path, cli):
    run, table = tmp_path / "cv", tmp_path / "rows.csv"
    keywords = TINY | {"init": "scratch", "folds": 2, "group_by": "source"}
    cgfast.train.linear(manifest, run, **keywords)
    config = (run / "config.json").read_bytes()
    words = "train", "--config", run / "config.json", "--by", "source", "--csv", table
    shown = cli(*words)
    assert shown.err.count("already finished") == 2 and "=bad<" in shown.out
    assert (run / "config.json").read_bytes() == config

    rows, results = read_rows(table), json.loads((run / "results.json").read_text())
    assert [row["path"] for row in rows] == [row["path"] for row in read_rows(manifest)]
    assert len({(row["source"], row["fold"]) for row in rows if row["source"]}) == 4
    for number, fold in enumerate(results["folds"]):
        assert (
            np.mean([row["label"] == row["verdict"] for row in rows if row["fold"] == str(number)]) == fold["accuracy"]
        )
    assert sum(own["samples"] for own in results["by_value"].values()) == 16

    cli(*words, fails="already exists; delete it")
    cli(*words[:3], "--group-by", "verdict", fails="too few values")
    with pytest.raises(CgfastError, match="`group_by` was source"):
        cgfast.train.linear(manifest, run, **keywords | {"group_by": None})
    with pytest.raises(CgfastError, match="`by` and `csv` go with `folds`"):
        cgfast.train.linear(manifest, tmp_path / "one", init="scratch", by="source", **TINY)


def test_the_page_of_predictions(detector_run, toy, tmp_path, cli):
    folder, page = shutil.copytree(toy / "test", tmp_path / "set"), tmp_path / "page.html"
    write(folder / '<script>"&.png', encode(picture(0, 8, 8), "PNG"))
    write(folder / "<i>broken.jpg", "no image")
    words = "predict", detector_run, folder, "--json", "--report", page
    printed = cli(*words, fails=f"wrote {page}").objects
    html = page.read_text()
    shown = [unescape(path) for path in re.findall(r"</b><br>([^<]*)", html)]
    by_score = sorted(printed, key=lambda each: (-each["probabilities"]["cg"], each["probabilities"]["photo"]))
    assert shown == [each["path"] for each in by_score] and len(shown) == 17
    assert html.count('src="data:image/jpeg') == html.count("src=") == 17
    assert "&lt;i&gt;broken.jpg" in html and "short side of 8 px" in html and not re.search("<script|<i>|<link", html)
    cli(*words, fails="--overwrite")


def test_the_page_keeps_and_decodes_again_only_the_highest(detector_run, toy, tmp_path, cli, monkeypatch):
    decoded, decode = [], inputs.decode
    monkeypatch.setattr(inputs, "decode", lambda data, name: decoded.append(name) or decode(data, name=name))
    monkeypatch.setattr(gallery, "MOST_IMAGES", 3)
    cli("predict", detector_run, toy / "test/photo", toy / "test/cg", "--report", tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert html.count("<figure") == html.count("/test/cg/") == 3 and "3 highest scores of 16" in html
    assert len(decoded) == 16 + 3


def test_every_page_shows_what_the_card_says(tmp_path):
    card = SimpleNamespace(about=["Not <proof>.", "Credits."], task=None, augment=None)
    write_page(tmp_path / "page.html", "page.html.jinja", card, scoring="center", calibrated=True)
    assert "<p>Not &lt;proof&gt;.</p>\n<p>Credits.</p>" in (tmp_path / "page.html").read_text()
