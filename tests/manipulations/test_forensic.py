"""JPEG, blur, median and resampling on each back end, against Pillow and SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from cgfast import Plan, PretextTask
from tests.helpers import distance, encode, picture, pillow

LAYOUTS = (torch.channels_last, torch.contiguous_format)


def resampled(pixels, scale, is_bicubic):
    image, method = Image.fromarray(pixels), Image.Resampling.BICUBIC if is_bicubic else Image.Resampling.BILINEAR
    # A side at a time, as Pillow would take those of a very tall image in the other order.
    for width, height in [max(1, int(side * scale + 0.5)) for side in image.size], image.size:
        image = image.resize((width, image.height), method).resize((width, height), method)
    return np.array(image)


def blurred(pixels, sigma, _):
    return ndimage.gaussian_filter(pixels.astype(float), (sigma, sigma, 0), mode="mirror", truncate=6).round()


# Each with the most levels that it may be off.
ORACLES = {
    "jpeg": (
        0,
        lambda pixels, quality, whole: pillow(encode(pixels, quality=int(quality), subsampling=0 if whole else 2)),
    ),
    "gaussian": (1, blurred),
    "median": (0, lambda pixels, size, _: ndimage.median_filter(pixels, (int(size), int(size), 1), mode="nearest")),
    "resample": (0, resampled),
}
EXAMPLES = {
    "jpeg": [(75, 0), (1, 0), (100, 1), (40, 1)],
    "gaussian": [(0, 28), (0.6, 28), (8, 28)],
    "median": [(3, 0), (5, 0), (7, 0)],
    "resample": [(0.5, 0), (0.7, 1), (0.05, 1), (2, 1), (1.3, 0)],
}


def noise(height, width, seed=0):
    """Half of it black and white, which drives every sum to its limits."""
    levels = np.random.default_rng([seed, height, width]).integers(0, 256, (height, width, 3), np.uint8)
    levels[height // 2 :] = 255 * (levels[height // 2 :] > 127)
    return levels


def check(pixels, cases, layout=torch.channels_last, backend="numba", device="cpu"):
    """A case is a kind and its two parameters."""
    task = PretextTask(sorted({kind for kind, *_ in cases}), backend)
    labels = torch.tensor([task.classes.index(kind) for kind, *_ in cases])
    params = torch.tensor([(*params, 0) for _, *params in cases], dtype=torch.float32)
    images = torch.from_numpy(np.stack([pixels] * len(cases))).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    out = task.apply(images.to(device), Plan(labels, torch.arange(len(cases)), params)).cpu()
    assert out.is_contiguous(memory_format=layout)
    for (kind, *_), (first, second, _), result in zip(cases, params.tolist(), out.permute(0, 2, 3, 1), strict=True):
        tolerance, oracle = ORACLES[kind]
        assert distance(result, oracle(pixels, first, second)) <= tolerance, (kind, first, second)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((1, 1), 0), ((9, 4), 1), ((2, 5), 0), ((18, 23), 0), ((17, 24), 1), ((20, 36), 0)],
)
def test_each_kind_in_one_batch(backend, shape, layout):
    if backend.interpreted and shape not in ((9, 4), (18, 23)):
        pytest.skip("too slow")
    cases = [(kind, *params) for kind, examples in EXAMPLES.items() for params in examples]
    check(noise(*shape), cases, LAYOUTS[layout], backend.name, backend.device)


@pytest.mark.parametrize("shape", [(224, 224), (301, 515)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_full_sizes(backend, shape, layout):
    if backend.interpreted or backend.name == "kornia":
        pytest.skip("too slow")
    cases = [(kind, *params) for kind, examples in EXAMPLES.items() for params in examples]
    check(
        np.hstack([noise(shape[0], 100), picture(0, shape[0], shape[1] - 100)]),
        cases,
        layout,
        backend.name,
        backend.device,
    )


CASES = (
    st.tuples(st.just("jpeg"), st.integers(1, 100), st.integers(0, 1))
    | st.tuples(st.just("gaussian"), st.floats(0, 8), st.just(28))
    | st.tuples(st.just("median"), st.sampled_from([3, 5, 7]), st.just(0))
    | st.tuples(st.just("resample"), st.floats(0.02, 2), st.integers(0, 1))
)


@settings(max_examples=150)
@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.booleans(),
    st.lists(CASES, min_size=1, max_size=6),
    st.sampled_from(LAYOUTS),
)
def test_any_size_and_parameters(height, width, is_noise, cases, layout):
    check(noise(height, width) if is_noise else picture(0, height, width), cases, layout)


def test_every_quality():
    check(noise(24, 24), [("jpeg", quality, quality % 2) for quality in range(1, 101)])


@pytest.mark.parametrize("level", [0, 1, 128, 255])
def test_a_blur_leaves_a_flat_image_alone(level):
    task, images = PretextTask(["gaussian"]), torch.full((81, 3, 30, 30), level, dtype=torch.uint8)
    plan = task.draw(torch.arange(81))
    plan.params[:, 0] = torch.linspace(0, 8, 81)
    assert torch.equal(task.apply(images, plan), images)


@pytest.mark.full
def test_real_photos(shared):
    for number, path in enumerate(sorted((shared / "data/photos").iterdir())[::10]):
        check(pillow(path), [("jpeg", 2 * number + 1, number % 2), ("resample", 0.2 + number / 30, number % 2)])
