import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch._subclasses import FakeTensorMode

from cgfast import CgfastError, Plan, PretextTask, manipulation
from cgfast.manipulations.definitions import Manipulation, Parameter
from cgfast.manipulations.planner import Planner
from cgfast.manipulations.presets import PRESETS
from cgfast.manipulations.program import Primitive
from tests.helpers import ROOT, distance, finish, python

IMAGES = torch.randint(0, 256, (64, 3, 12, 13), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
SEEDS = torch.arange(64)
RANGES = {1: [(0, 2), (-0.5, 0.5)], 2: [(0, 2)] * 3, 3: [(0.1, 5)], 5: [(1, 4)], 8: [(0, 2)]}


def test_draws_are_uniform_and_independent():
    plan = PretextTask().draw(torch.arange(90_000))
    labels, params = plan.labels.numpy(), plan.params.numpy()
    assert stats.chisquare(np.bincount(9 * labels[:-1:2] + labels[1::2])).pvalue > 1e-3
    for label, ranges in RANGES.items():
        own = params[labels == label]
        for column, (low, high) in enumerate(ranges):
            assert low <= own[:, column].min() and own[:, column].max() <= high
            assert stats.kstest(own[:, column], "uniform", (low, high - low)).pvalue > 1e-3
        assert not own[:, len(ranges) :].any()
    assert np.abs(np.corrcoef(params[labels == 2].T) - np.eye(3)).max() < 0.04
    bits, counts = np.unique(params[labels == 7, 0], return_counts=True)
    assert bits.tolist() == [2, 3, 4, 5, 6, 7] and stats.chisquare(counts).pvalue > 1e-3
    assert (params[labels == 4, 0] == 20).all()


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=20), st.sampled_from(list(PRESETS)))
def test_the_device_path_plans_what_the_cpu_path_does(values, preset):
    classes, seeds = list(PRESETS[preset].values()), torch.tensor(values)
    ours, theirs = (Planner(classes, [1] * len(classes), device) for device in (None, torch.device("cpu")))
    labels, params = ours.draw(seeds.numpy())
    their_labels, their_params = theirs.draw(seeds)
    assert np.array_equal(labels, their_labels) and np.array_equal(params, their_params)
    a, b = ours.program(labels, seeds.numpy(), params), theirs.program(their_labels, seeds, their_params)
    assert np.array_equal(a.primitives, b.primitives) and np.array_equal(a.noise_keys, b.noise_keys)
    assert distance(a.tables, b.tables) <= 1 and np.allclose(a.weights, b.weights, atol=1e-6)


def test_a_sample_does_not_depend_on_its_batch_or_on_threads():
    images, task = IMAGES.repeat(1, 1, 12, 12), PretextTask()
    out, labels = task(images, SEEDS)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        again, same_labels = task(images.flip(0)[:50], SEEDS.flip(0)[:50])
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(again, out.flip(0)[:50]) and torch.equal(same_labels, labels.flip(0)[:50])
    assert task(images[:0], SEEDS[:0])[0].shape == (0, *images.shape[1:])


def test_presets():
    sizes = {name: len(PretextTask(name).classes) for name in PRESETS}
    assert list(sizes.values()) == [9, 2, 6, 6, 10, 23]
    assert PretextTask("six-without-filters").classes == ["none", "jitter", "rescale", "equalize", "quantize", "gamma"]
    for name, size in sizes.items():
        images = IMAGES.repeat(8, 1, 2, 2)
        out, labels = PretextTask(name)(images, torch.arange(512))
        unchanged = (out == images).flatten(1).all(1)
        assert labels.unique().tolist() == list(range(size))
        assert unchanged[labels == 0].all() and unchanged[labels > 0].float().mean() < 0.15


def test_the_binary_task_draws_all_eight_manipulations():
    plan = PretextTask("binary").draw(torch.arange(16_000))
    changed = plan.params[plan.labels == 1]
    assert len(changed) == pytest.approx(8000, abs=300)
    assert (changed[:, 0] == 20).sum() == pytest.approx(1000, abs=150)  # noise
    assert (changed[:, 2] > 0).sum() == pytest.approx(1000, abs=150)  # rescale


@pytest.mark.parametrize("backend", ["numba", "kornia"])
def test_users_build_their_own_tasks(backend):
    def solarize(params, levels):
        return levels + (levels >= params[:, :1, None]) * (255 - 2 * levels)

    own = Manipulation("solarize", Primitive.TABLE, (Parameter("threshold", (128, 128)),), solarize)
    task = PretextTask(["none", manipulation("quantize", "two-bits", bits=2), own], backend, odds=[1, 1, 6])
    out, labels = task(IMAGES, SEEDS)
    assert task.classes == ["none", "two-bits", "solarize"] and (labels == 2).sum() > 36
    expected = torch.stack([IMAGES, IMAGES & 0xC0, torch.where(IMAGES < 128, IMAGES, 255 - IMAGES)])
    assert torch.equal(out, expected[labels, SEEDS])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda task: task(IMAGES.float(), SEEDS), "dtype torch.uint8, not torch.float32"),
        (lambda task: task(IMAGES.permute(0, 2, 3, 1), SEEDS), r"shape \[any, 3, any, any\]"),
        (lambda task: task(IMAGES.numpy(), SEEDS), "torch tensor"),
        (lambda task: task(IMAGES[:, :, :0], SEEDS), "pixels"),
        (lambda task: task(IMAGES, SEEDS[:3]), r"seeds must have shape \[64\]"),
        (lambda task: task(IMAGES, SEEDS.int()), "seeds must have dtype"),
        (lambda task: task(IMAGES, SEEDS, dtype=torch.bfloat16), "normalize=False"),
        (lambda task: task.apply(IMAGES, Plan(SEEDS, SEEDS, torch.zeros(64, 3))), "range 0 to 8"),
        (lambda task: task.apply(IMAGES, Plan(SEEDS * 0 + 7, SEEDS, torch.zeros(64, 3))), "1 to 8 that quantize"),
        (lambda _: manipulation("jitter", hue=(0, 2)), "hue needs"),
        (lambda _: manipulation("blur", sigma=(3, 1)), "sigma needs"),
        (lambda _: manipulation("quantize", bits=2.5), "whole"),
        (lambda _: manipulation("blur", radius=1), "choose from sigma"),
        (lambda _: PretextTask(["blur", "blur"]), "same name"),
        (lambda _: PretextTask("papre"), "unknown task"),
        (lambda _: PretextTask(backend="cuda"), "unknown backend"),
    ],
)
def test_errors_say_what_is_wrong(call, message):
    with pytest.raises(CgfastError, match=message):
        call(PretextTask())


@pytest.mark.parametrize("preset", ["paper", "binary"])
def test_planning_stays_on_the_device_and_never_reads_it(preset):
    """Fake tensors have no values: a read by the host raises, and so does a tensor left on the CPU."""
    classes = list(PRESETS[preset].values())
    fakes_cuda = torch.backends.cuda.is_built() and torch.__version__ >= "2.14"  # 2.9 asks for a driver
    for device in ("meta", "cuda") if fakes_cuda else ("meta",):
        with FakeTensorMode():
            planner = Planner(classes, [1] * len(classes), torch.device(device))
            seeds = torch.empty(16, dtype=torch.int64, device=device)
            labels, params = planner.draw(seeds)
            assert {part.device.type for part in planner.program(labels, seeds, params)} == {device}


def test_the_portable_table_lookup_matches(tmp_path):
    """CPUs without AVX-512 take another path; make Numba compile for one."""
    script = f"""
import os
os.environ.update(NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR={str(tmp_path)!r})
import numpy as np
from cgfast.manipulations.numba_lookup import look_up
random = np.random.default_rng(0)
source, tables = random.integers(0, 256, 999, np.uint8), random.integers(0, 256, (3, 256), np.uint8)
look_up(source, target := np.zeros_like(source), tables)
assert np.array_equal(target, tables[np.arange(999) % 3, source])
"""
    finish(python("-c", script))


def test_every_triton_kernel_compiles_for_every_architecture():
    pytest.importorskip("triton")
    output = finish(python(ROOT / "tools/compile_kernels.py", without=["TRITON_INTERPRET"]))
    for architecture in (75, 80, 90, 100):
        assert all(f"{name} sm_{architecture}" in output for name in ("manipulate", "equalizing_tables", "cut"))
