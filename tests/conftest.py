import json
import os
import shutil
import zlib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from cgfast.cli import main
from cgfast.data.jpeg import tiles
from cgfast.machine import collect_garbage_rarely, cores
from tests.helpers import SHARED, STAND_IN, write_classes

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

MAX_WORKERS = 4
"""Each imports torch, compiles the kernels and trains the shared detector, so more gain little."""


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that need real data, FFCV and DALI")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Not in `addopts`, which would fail on a GPU image without pytest-xdist."""
    if config.pluginmanager.hasplugin("xdist") and not hasattr(config, "workerinput"):
        if config.option.numprocesses is None and workers_pay_off(config):
            config.option.numprocesses = min(cores(), MAX_WORKERS)
            if config.option.dist == "no":
                config.option.dist = "worksteal"  # long stretches of neighbours, which share their module's fixtures
        if config.option.numprocesses:
            os.environ.setdefault("OMP_NUM_THREADS", "1")
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spinning would take another worker's core
    return (yield)


def workers_pay_off(config):
    """Named files, the debugger, -s and the stand-in driver get one process, unless -n says otherwise."""
    is_watched = config.option.usepdb or config.option.capture == "no"
    names_files = any(".py" in Path(argument).name or "::" in argument for argument in config.option.file_or_dir)
    return cores() > 1 and not (is_watched or names_files or STAND_IN)


def pytest_configure(config):
    collect_garbage_rarely()  # as the first command would, but in time for the imports
    if find_spec("hypothesis"):
        fix_examples(seed=config.getoption("--hypothesis-seed", None))


def fix_examples(seed):
    """Hypothesis's examples are to depend only on the test, on its own version and on --hypothesis-seed."""
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "quick",
        max_examples=40,
        derandomize=seed is None,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("quick")
    # Even when derandomised, it draws literals from the source of whichever of our modules have been imported, and no
    # setting turns that off. tests/test_suite.py fails if this private name stops doing so.
    with suppress(ImportError):  # a GPU image may have a version from before that
        from hypothesis.internal.conjecture import providers

        providers.is_local_module_file = lambda path: False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("counts") and STAND_IN != "count":
        pytest.skip("needs the stand-in driver's --count")
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("needs --full")
    # Random weights must not depend on the tests that ran before, nor equal those of a fixture made for another test.
    torch.manual_seed(zlib.crc32(item.nodeid.encode()))


@pytest.fixture(autouse=True)
def threads_as_they_were():
    """The benchmarks set them for the whole process."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session", autouse=True)
def tiles_at_any_size():
    """The tests' images are small, and must reach the splicer all the same. Gives the real limit."""
    limit, tiles.MIN_PIXELS = tiles.MIN_PIXELS, 0
    return limit


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a loss of power could tell, and the waits are a tenth of the tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture
def two_threads(threads_as_they_were):
    """A worker has one, and scoring takes another path with several."""
    torch.set_num_threads(2)


@pytest.fixture
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip(f"no real images in {SHARED}")
    return SHARED


@pytest.fixture
def jpegtran(request):
    path = shutil.which("jpegtran")
    if not path:
        (pytest.fail if request.config.getoption("--full") else pytest.skip)("needs jpegtran")
    return path


@pytest.fixture
def cli(capsys):
    """Run a command in this process. It must succeed, or, given `fails`, fail with a last line that holds that text."""

    def run(*words, fails=None):
        capsys.readouterr()
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        if fails is None:
            assert code == 0, err
        else:
            assert code != 0 and fails in err.splitlines()[-1], err
        objects = [json.loads(line) for line in out.splitlines()] if "--json" in words else None
        return SimpleNamespace(out=out, err=err, objects=objects)

    return run


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Folders and datasets of two classes that differ in colour."""
    root = Path(tmp_path_factory.mktemp("toy"))
    for seed, (name, count) in enumerate({"train": 16, "val": 20, "test": 8}.items()):
        write_classes(root / name, count, seed)
        assert main(["convert", str(root / name), str(root / f"{name}.beton")]) == 0
    return root


@pytest.fixture(scope="session")
def detector_run(toy):
    flags = "--init scratch --model resnet18 --size 32 --batch-size 16 --epochs 12 --precision fp32 --compile off"
    places = ["--data", toy / "train.beton", "--val-data", toy / "val.beton", "--out", toy / "detector"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # on images this small it takes twice as long
        assert main(["train", "finetune", *flags.split(), *map(str, places)]) == 0
    return toy / "detector"
