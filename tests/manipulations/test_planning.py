"""A planning is written once. NumPy runs it as written, and torch and the traced Triton kernel must agree with that."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from cgfast import Augment, PretextTask
from cgfast.manipulations.arrays import NumpyArrays, TorchArrays
from cgfast.manipulations.definitions import Manipulation, Parameter
from cgfast.manipulations.distortions import Distortion, chain
from cgfast.manipulations.planner import Planner
from cgfast.manipulations.presets import PRESETS
from cgfast.manipulations.program import Primitive
from tests.helpers import distance, need_triton

SEEDS = torch.tensor([0, -1, 2**63 - 1, -(2**63), *np.random.default_rng(0).integers(0, 2**63, 20)])
PLANNINGS = {
    **{
        name: Planner(list(classes.values()), range(1, len(classes) + 1)).labels_and_program
        for name, classes in PRESETS.items()
    },
    "views": chain(Distortion(1.0, solarize=(0.1, 0.5)), most_radius=5).planner.program,
    "chain": Augment([("gaussian", 0.5), (["jpeg", "median", "resample", torch.neg], 0.9)]).planner.program,
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def traced(request):
    """Run a planning as one Triton kernel."""
    need_triton(request.param)
    from cgfast.manipulations.triton_backend.planning import PlanningKernel

    def run(planning, *inputs):
        inputs = [each.to(request.param) for each in inputs]
        return [each.cpu() for each in PlanningKernel(planning, inputs)(*inputs)]

    return run


def check_same_program(found, expected):
    """Tables and weights pass through powers, whose last bit is each library's own."""
    for ours, theirs in zip(map(np.asarray, found), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype == np.uint8:
            assert distance(ours, theirs) <= 1 and (ours != theirs).mean() < 1e-3
        else:
            assert np.allclose(ours, theirs, atol=1e-6) if ours.dtype == np.float32 else np.array_equal(ours, theirs)


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=4, max_size=20), st.sampled_from(list(PLANNINGS)))
def test_torch_plans_what_numpy_does(values, name):
    seeds = torch.tensor(values)
    check_same_program(PLANNINGS[name](TorchArrays(seeds.device), seeds), PLANNINGS[name](NumpyArrays(), seeds.numpy()))


@pytest.mark.parametrize("name", ["paper", "binary", "twenty-three", "views", "chain"])
def test_the_kernel_plans_what_numpy_does(traced, name):
    check_same_program(traced(PLANNINGS[name], SEEDS), PLANNINGS[name](NumpyArrays(), SEEDS.numpy()))


@pytest.mark.parametrize("preset", ["binary", "twenty-three"])
def test_labels_and_parameters_are_the_same_bit_for_bit(traced, preset):
    classes = list(PRESETS[preset].values())
    planner = Planner(classes, [1] * len(classes))
    for inputs in ((SEEDS,), (SEEDS, torch.arange(len(SEEDS)) % len(classes))):
        expected = planner.draw(NumpyArrays(), *(each.numpy() for each in inputs))
        for found in (traced(planner.draw, *inputs), planner.draw(TorchArrays(SEEDS.device), *inputs)):
            assert all(map(np.array_equal, found, expected))


FORMULAS = [
    lambda a, b: a // b,
    lambda a, b: a % b,
    lambda a, b: 7 // b + 7 % b - 1 / b,
    lambda a, b: (a / 2).round(),
    lambda a, b: abs(a) ** b + a**3 - b**-2 + 2**b,
    lambda a, b: (-a).clip(-1, b).clip(min=-0.5),
    lambda a, b: ((a > 0) & ~(b >= 1) | (a == b)) * a + (a != 3) * 2 + (a <= b) * (a < 0),
]


@pytest.mark.parametrize("kind", [torch.float32, torch.int64])
def test_traced_operators_are_numpys_for_every_sign(traced, kind):
    pairs = torch.cartesian_prod(torch.tensor([-5, -1, 0, 3, 7]), torch.tensor([-2, 1, 3])).to(kind)
    pairs = pairs[pairs[:, 0] != 0] if kind == torch.float32 else pairs
    formulas = FORMULAS if kind == torch.float32 else FORMULAS[:2]

    def planning(_, pairs):
        return [formula(pairs[:, 0], pairs[:, 1]) for formula in formulas]

    for found, expected in zip(traced(planning, pairs), planning(None, pairs.numpy()), strict=True):
        assert np.allclose(found, expected, rtol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "build",
    [
        lambda params, levels: 128 + params[:, :1, None] * (levels - 128),
        lambda params, levels: params[:, :1, None] * levels[list(range(255, -1, -1))],  # which cannot be traced
    ],
)
def test_users_manipulations_give_on_cuda_what_they_give_on_the_cpu(build):
    task = PretextTask(["none", Manipulation("own", Primitive.TABLE, (Parameter("factor", (0.5, 1.5)),), build)])
    images = torch.randint(0, 256, (8, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    expected, found = task(images, SEEDS[:8]), task(images.cuda(), SEEDS[:8])
    assert expected[1].any() and all(torch.equal(a.cpu(), b) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize("name", ["paper", "binary", "views"])
def test_planning_on_torch_stays_on_the_device_and_never_reads_it(name):
    """Fake tensors have no values: a read by the host raises, and so does a tensor left on the CPU."""
    with FakeTensorMode():
        seeds = torch.empty(16, dtype=torch.int64, device="meta")
        assert {part.device for part in PLANNINGS[name](TorchArrays(seeds.device), seeds)} == {seeds.device}
