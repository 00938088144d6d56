import json
import re

import pytest

from cgfast.cli.commands import flag
from cgfast.runs.folder import RunFolder
from cgfast.runs.metrics import read_metrics
from cgfast.train import launch, rehearsal
from cgfast.train.dry_run import DryRun, Work
from cgfast.train.rehearsal import Pace
from cgfast.train.request import make_request
from tests.helpers import SMALL, contents, finish, torchrun, write


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(rehearsal, "TRAINING_S", 0)
    monkeypatch.setattr(rehearsal, "OTHER_S", 0)


@pytest.fixture
def train(cli, toy, tmp_path):
    def run(line, **options):
        places = "--data", toy / "train.beton", "--out", tmp_path / "run"
        return cli("train", *places, *SMALL, "--batch-size", 8, *line.format(toy=toy).split(), **options)

    return run


def number(title, out):
    return float(re.search(rf"^{title}: ([\d,.]+)", out, re.MULTILINE)[1].replace(",", ""))


@pytest.mark.parametrize(
    "line",
    [
        pytest.param("pretext --recipe fast --epochs 3 --crops 2 --start-size 16", marks=pytest.mark.full),
        pytest.param("pretext --method moco --head-width 8 --epochs 1", marks=pytest.mark.full),
        "finetune --recipe rezende-two-stage --epochs 2 --val-data {toy}/val.beton",
        pytest.param("pretext --recipe fast --epochs 1 --device cuda", marks=pytest.mark.gpu),
    ],
)
def test_it_writes_nothing_and_foretells_the_run(train, tmp_path, line):
    out = train(f"{line} --dry-run").out
    assert not contents(tmp_path) and "projected" in out and number("Training speed", out) > 0
    train(line)
    last = read_metrics(RunFolder(tmp_path / "run"))[-1]
    assert (number("Steps", out), number("Samples", out)) == (last["step"], last["samples"])
    saved = json.loads((tmp_path / "run/config.json").read_text())
    for name in ("optimizer", "learning_rate", "schedule", "crop", "model"):
        assert re.search(rf"^{flag(name)} +{saved[name]}$", out, re.MULTILINE)


@pytest.mark.full
def test_it_counts_what_is_left_and_refuses_what_training_would(train, tmp_path):
    train("pretext --epochs 2 --max-steps 2")
    before = contents(tmp_path)
    assert number("Steps", train("pretext --epochs 2 --dry-run").out) == 4
    assert number("Steps", train("pretext --epochs 2 --max-steps 5 --dry-run").out) == 3
    assert number("Steps", train("pretext --epochs 3 --overwrite --dry-run").out) == 9
    train("pretext --epochs 3 --dry-run", fails="--epochs was 2, now 3")
    assert contents(tmp_path) == before
    train("pretext --epochs 2")
    assert "nothing left" in train("pretext --epochs 2 --dry-run").err


def test_folds_of_a_probe_share_their_features(train, tmp_path):
    out = train("linear --init scratch --folds 3 --dry-run").out
    assert number("Samples", out) == 32 and "without fitting the head" in out and not contents(tmp_path)


def test_hours_on_worked_values(toy, tmp_path):
    """Two folds of 16 images, each with 40 epochs of 2 steps, 20 validations of 40 images, and 40 + 16 to score."""
    request = make_request(
        "finetune",
        data=toy / "train.beton",
        out=tmp_path,
        val_data=toy / "val.beton",
        init="scratch",
        batch_size=8,
        epochs=40,
        folds=2,
        device="cpu",
    )
    with launch.dry_run(request) as dry_run:
        seconds = dry_run.seconds(Pace([(0, 0.25, 1.0), (0.25, 1, 3.0)], 7.0, 0.1, 0.0, 0.5))
    assert seconds == pytest.approx(7 + 2 * (20 * 1 + 60 * 3 + 20 * 40 * 0.1 + 56 * 0.5))


def test_a_fold_near_its_end_hides_no_part_of_the_others_schedules(toy, tmp_path):
    settings = {"init": "scratch", "model": "resnet18", "size": 32, "start_size": 24, "batch_size": 8, "device": "cpu"}
    request = make_request("finetune", data=toy / "train.beton", out=tmp_path, epochs=10, folds=2, **settings)
    with launch.dry_run(request) as dry_run:
        resumed = DryRun([Work(dry_run.first.plan, 18), Work(dry_run.first.plan, 0)])
        phases = [(start, end, 1.0) for start, end, _ in resumed.pace().phases]
    assert resumed.seconds(Pace(phases, 0, 0, 0, 0)) == pytest.approx(2 + 20)


@pytest.mark.full
def test_a_study_counts_shared_pretraining_once(cli, toy, tmp_path):
    study = f"""
    defaults = {{ model = "resnet18", size = 32, precision = "fp32", batch-size = 8, epochs = 2 }}
    methods.ours.pretrain = {{ data = "{toy}/val.beton", epochs = 5 }}
    datasets.toy = {{ train = "{toy}/train.beton", test = "{toy}/test.beton" }}
    protocols = {{ all = {{}}, half = {{ fraction = 0.5 }} }}
    """
    out = cli("study", write(tmp_path / "s.toml", study), "--out", tmp_path / "out", "--dry-run").out
    assert [line.split()[-3] for line in out.splitlines()[1:3]] == [str(5 * 4 + 2 * 4), str(2 * 2)]
    assert not (tmp_path / "out").exists()


@pytest.mark.full
def test_two_ranks_print_it_once(toy, tmp_path):
    places = "--data", toy / "train.beton", "--out", tmp_path / "run"
    output = finish(torchrun(2, "pretext", "--method", "simclr", *places, *SMALL, "--batch-size", 8, "--dry-run"))
    assert output.count("on 2 rank(s)") == output.count("Time left") == 1 and not contents(tmp_path)
