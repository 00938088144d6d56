"""That the benchmarks run and that the peers do the same work. No test asserts a speed."""

import pytest
import torch

from cgfast.bench.manipulations import PEERS
from cgfast.bench.timing import race
from tests.helpers import finish, picture, python

QUICK = "--size", 32, "--batch-size", 8, "--rounds", 1, "--seconds", 0.01, "--model", "resnet18", "--device", "cpu"


def test_a_race_takes_turns_and_compares_with_the_best_peer():
    rates = iter([10, 2, 4, 30, 2, 6, 20, 2, 5])
    case = race("x", dict.fromkeys(("cgfast", "slow", "quick"), lambda: next(rates)), rounds=3)
    assert case["images_per_second"]["cgfast"] == {"median": 20, "min": 10, "max": 30} and case["speedup"] == 4


@pytest.mark.parametrize("name", PEERS)
def test_peers_change_images_in_every_class_but_none(name):
    images = torch.stack([torch.from_numpy(picture(n)) for n in range(8)]).permute(0, 3, 1, 2)
    for label in range(9):
        out = torch.stack([torch.as_tensor(each) for each in PEERS[name][1](images, [label])])
        assert out.dtype == torch.uint8
        assert torch.equal(out if out.shape[1] == 3 else out.permute(0, 3, 1, 2), images) == (label == 0)


@pytest.mark.parametrize("suite", ["convert", "loader", "manipulations", "train"])
def test_each_suite_runs(cli, toy, suite):
    (results,) = cli("bench", suite, "--data", toy / "train.beton", *QUICK, "--no-peers", "--json").objects
    assert all(rate["median"] > 0 for case in results["cases"] for rate in case["images_per_second"].values())


@pytest.mark.full
@pytest.mark.parametrize(
    ("suite", "peers"), [("convert", ["FFCV"]), ("loader", ["FFCV", "DALI", "Pillow"]), ("manipulations", PEERS)]
)
def test_installed_peers_take_part(suite, peers):
    output = finish(python("-m", "cgfast", "bench", suite, *QUICK))
    assert all(peer in output for peer in peers)
