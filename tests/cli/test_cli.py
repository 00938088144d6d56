import ast
from pathlib import Path

import pytest

from tests.helpers import ROOT, finish, python, write

BASE = {"copying", "errors", "seeds", "files", "machine", "normalization", "terminal", "text"}
LAYERS = {"data": set(), "loading": {"data"}, "manipulations": set(), "models": set(), "runs": {"models"}}
LAYERS["baselines"] = {"data", "loading", "models", "runs"}
LAYERS["evaluation"] = set(LAYERS)
LAYERS["train"] = set(LAYERS)
LAYERS |= {name: set(LAYERS) for name in ("study", "bench", "demo")}


def test_imports_follow_the_layers():
    for path in (ROOT / "cgfast").rglob("*.py"):
        layer = Path(path.relative_to(ROOT / "cgfast").parts[0]).stem
        if layer in ("cli", "__init__") or path.name == "__main__.py":
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *inner in (f"{prefix}{name.name}".split(".") for name in node.names):
                    assert package != "cgfast" or inner[0] in {layer, *BASE, *LAYERS.get(layer, ())}, (path, inner)
                    assert (layer, package) != ("data", "torch"), path


def test_help_convert_and_inspect_import_nothing_heavy(toy, tmp_path):
    script = f"""
import sys
from cgfast.cli import build_parser, main
build_parser().format_help()
assert "numpy" not in sys.modules
assert main(["convert", {str(toy / "test")!r}, "x"]) == main(["inspect", "x"]) == 0
assert not {{"torch", "numba"}} & sys.modules.keys()
"""
    finish(python("-c", script, cwd=tmp_path))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert nowhere x.beton", "nowhere does not exist"),
        ("convert {toy}/train.beton {toy}/train", "is not a folder"),
        ("convert {toy}/train file/x.beton", "file"),
        ("convert {toy}/train x.beton --fraction 20", "at most 1"),
        ("convert {toy}/train x.beton --split 1", "two or three"),
        ("convert {toy}/train x.beton --short-side 0", "--short-side"),
        ("convert {toy}/train . --split 80,20", "OUT must name"),
        ("inspect file", "not a dataset"),
        ("inspect {toy}/train/cg/00.jpg", "not a dataset"),
        ("inspect .", "no images"),
        ("train pretext --out run", "--data is required"),
        ("train --config file", "not valid JSON"),
        ("train pretext --data {toy}/train.beton --out file", "file"),
        ("evaluate {toy}/test --data {run}", "has no model.safetensors"),
        ("evaluate {run} --data {toy}/test/cg", "has no labels"),
        ("predict {toy}/test/cg/00.jpg {run}", "not a model"),
        ("predict {run} .", "no images"),
        ("export {run} model.txt", "must end in"),
        ("preview file", "not an image"),
    ],
)
def test_usual_mistakes_get_one_line(cli, toy, detector_run, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "file", "some text")
    assert len(cli(*line.format(toy=toy, run=detector_run).split(), fails=message).err.splitlines()) == 1
