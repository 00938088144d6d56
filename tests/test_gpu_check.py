import json
import sys

from tools import gpu_check


def test_it_goes_on_past_a_failure_and_a_hang(tmp_path, monkeypatch):
    scripts = {"fails": "1 / 0", "hangs": "import time; time.sleep(99)", "works": "print('{\"rate\": 5}')"}
    steps = {name: (1 if name == "hangs" else 60, ["-c", script]) for name, script in scripts.items()}
    monkeypatch.setattr(gpu_check, "steps", lambda _: steps)
    monkeypatch.setattr(sys, "argv", ["gpu_check", "--out", str(tmp_path / "out.json")])
    assert gpu_check.main() == 1
    results = json.loads((tmp_path / "out.json").read_text())
    assert [results[name]["status"] for name in scripts] == ["failed", "timed out", "passed"]
    assert "ZeroDivisionError" in results["fails"]["output"] and results["works"]["results"] == {"rate": 5}
