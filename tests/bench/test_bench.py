"""That the benchmarks run. No test asserts a speed."""

import pytest

from cgfast.bench.manipulations import PEERS
from cgfast.bench.timing import race
from tests.helpers import finish, python

QUICK = "--size", 32, "--batch-size", 8, "--rounds", 1, "--seconds", 0.01, "--model", "resnet18", "--device", "cpu"


def test_a_race_takes_turns_and_compares_with_the_best_peer():
    rates = iter([10, 2, 4, 30, 2, 6, 20, 2, 5])
    case = race("x", dict.fromkeys(("cgfast", "slow", "quick"), lambda: next(rates)), rounds=3)
    assert case["images_per_second"]["cgfast"] == {"median": 20, "min": 10, "max": 30} and case["speedup"] == 4


@pytest.mark.parametrize("suite", ["convert", "loader", "manipulations", "train"])
def test_each_suite_runs(cli, toy, suite):
    (results,) = cli("bench", suite, "--data", toy / "train.beton", *QUICK, "--no-peers", "--json").objects
    assert all(rate["median"] > 0 for case in results["cases"] for rate in case["images_per_second"].values())


@pytest.mark.full
@pytest.mark.parametrize(
    ("suite", "peers"), [("convert", ["FFCV"]), ("loader", ["FFCV", "DALI", "Pillow"]), ("manipulations", PEERS)]
)
def test_installed_peers_take_part(suite, peers, tmp_path, monkeypatch):
    if suite == "loader":  # most of its time would go into optimising FFCV's pipelines
        monkeypatch.setenv("NUMBA_OPT", "0")
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))  # no real run may find these slow kernels
    output = finish(python("-m", "cgfast", "bench", suite, *QUICK))
    assert all(peer in output for peer in peers)


@pytest.mark.parametrize(("model", "is_compared"), [("resnet18", True), ("timm:test_efficientnet", False)])
def test_only_the_papers_own_work_is_set_beside_its_hours(cli, toy, monkeypatch, model, is_compared):
    monkeypatch.setattr("cgfast.bench.train.PAPER_MODEL", "resnet18")
    monkeypatch.setattr("cgfast.bench.train.PAPER_SIZE", 32)
    out = cli("bench", "train", "--data", toy / "train.beton", *QUICK, "--model", model).out
    assert "Projected for 105 epochs" in out and ("the paper took 14" in out) == is_compared
