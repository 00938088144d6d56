import json
import sys

import pytest

from cgfast import open_dataset
from cgfast.cli.commands import parse
from tests.helpers import ROOT, finish, python
from tools import gpu_check
from tools.gpu_check import Step

MEASURED = {
    "machine": {"gpu": "A card", "cores": 2, "versions": {}},
    "cases": [{"case": "mixed", "images_per_second": {"cgfast": {"median": 5000}}}],
}


def test_it_goes_on_past_a_failure_and_a_hang_and_saves_as_it_goes(tmp_path, monkeypatch):
    steps = {
        "fails": Step(100, ["-c", "1 / 0"]),
        "hangs": Step(1, ["-c", "import time; time.sleep(99)"]),
        "uncompiled": Step(100, ["-c", "import sys; print('{}'); print('going on without it', file=sys.stderr)"]),
        "works": Step(100, ["-c", f"open({str(tmp_path / 'gpu-check.md')!r}); print({json.dumps(MEASURED)!r})"]),
    }
    monkeypatch.setattr(gpu_check, "steps", lambda *_: steps)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["gpu_check", "--pack=none", "--seconds=100"])
    assert gpu_check.main() == 1
    results = json.loads((tmp_path / "gpu-check.json").read_text())
    assert [results[name]["status"] for name in steps] == ["failed", "timed out", "fell back", "passed"]
    assert "ZeroDivisionError" in results["fails"]["output"] and results["works"]["results"] == MEASURED
    assert "| mixed | cgfast | 5,000 |" in (tmp_path / "gpu-check.md").read_text()

    monkeypatch.setattr(sys, "argv", ["gpu_check", "--pack=none", "--only", "works"])
    assert gpu_check.main() == 0
    assert json.loads((tmp_path / "gpu-check.json").read_text())["fails"] == results["fails"]


def test_its_steps_fit_ten_minutes_and_their_commands_parse(tmp_path):
    steps = gpu_check.steps(tmp_path).values()
    assert sum(step.share for step in steps) <= gpu_check.BUDGET_S < 600
    commands = [step.arguments[2:] for step in steps if step.arguments[1] == "cgfast"]
    assert {parse(words).suite for words in commands} == {"manipulations", "train", "loader"}


@pytest.mark.full
def test_the_pack_fits_with_the_checkout_and_has_photos(shared, tmp_path):
    from tools.gpu_pack import checkout_bytes, size_bytes

    finish(python(ROOT / "tools/gpu_pack.py", "--data", shared / "data", "--out", pack := tmp_path / "pack"))
    assert 55 * 2**20 < checkout_bytes() + size_bytes(pack.rglob("*")) < 64 * 2**20
    wheels = sorted(wheel.name.split("-")[0] for wheel in pack.glob("wheels/*"))
    assert wheels == [
        "beautifulsoup4",
        "docstring_parser",
        "kornia",
        "kornia_rs",
        "msgspec",
        "simplejpeg",
        "soupsieve",
        "typeguard",
        "tyro",
    ]
    assert len(open_dataset(pack / "data/photos")) > 300
    assert len(open_dataset(pack / "data/many-sources/manifest.csv").classes) == 2
