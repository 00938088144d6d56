"""Each back end against torchvision's functions on uint8."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as tv

from cgfast import Plan, PretextTask, manipulation
from tests.helpers import distance, picture

ORACLES = {
    0: (0, lambda x, p: x),
    1: (2, lambda x, p: tv.adjust_hue(tv.adjust_saturation(x, p[0]), p[1])),
    2: (1, lambda x, p: torch.cat([tv.adjust_brightness(x[c : c + 1], p[c]) for c in range(3)])),
    # torchvision cannot mirror a side of one pixel; doubling it gives the same sums.
    3: (
        1,
        lambda x, p: tv.gaussian_blur(x.expand(3, *(max(2, n) for n in x.shape[1:])), [3, 3], [p[0]] * 2)[
            :, : x.shape[1], : x.shape[2]
        ],
    ),
    5: (1, lambda x, p: tv.adjust_sharpness(x, p[0])),
    6: (0, lambda x, p: tv.equalize(x)),
    7: (0, lambda x, p: tv.posterize(x, int(p[0]))),
    8: (1, lambda x, p: tv.adjust_gamma(x, p[0])),
}
LAYOUTS = (torch.channels_last, torch.contiguous_format)


@pytest.fixture
def apply(backend):
    """Apply a plan made on the CPU with one back end, and bring the result back."""

    def run(images, plan, task="paper", **options):
        return PretextTask(task, backend.name).apply(images.to(backend.device), plan, **options).cpu()

    run.interpreted = backend.interpreted
    return run


def batch(*images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def plan_for(labels, seed=0):
    return PretextTask().draw(torch.arange(len(labels)) + 1000 * seed, torch.tensor(labels))


def check(apply, images, plan):
    before = images.clone()
    out = apply(images, plan)
    assert out.dtype == torch.uint8 and torch.equal(images, before)
    for image, result, label, params in zip(images, out, plan.labels.tolist(), plan.params.tolist(), strict=True):
        tolerance, oracle = ORACLES[label]
        assert distance(result, oracle(image.contiguous(), params)) <= tolerance, (label, params)
    return out


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 7), (6, 1), (2, 2), (3, 3), (1, 4), (5, 8), (17, 31), (50, 45), (33, 36)]
)
def test_odd_and_tiny_sizes(apply, shape, layout):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    kinds = [noise] if apply.interpreted else [noise, picture(1, *shape)] * 3
    images = batch(*(kind for kind in kinds for _ in ORACLES)).contiguous(memory_format=layout)
    out = check(apply, images, plan_for([*ORACLES] * len(kinds), seed=shape[1]))
    assert out.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (128, 128, 128), (200, 30, 90)])
def test_flat_images(apply, colour):
    check(apply, batch(*[np.full((17, 18, 3), colour, np.uint8)] * len(ORACLES)), plan_for([*ORACLES]))


def test_ends_of_every_range_in_batches_of_one(apply):
    ends = {
        1: [(0, -0.5), (2, 0.5)],
        2: [(0, 2, 1)],
        3: [(0.1,), (5,)],
        5: [(1,), (4,)],
        7: [(2,), (7,)],
        8: [(0,), (2,)],
    }
    image = picture(2, 16, 16)
    image[0, :3] = [[0] * 3, [255] * 3, [255, 0, 0]]
    for label, rows in ends.items():
        for row in rows:
            params = torch.tensor([(*row, 0, 0)[:3]], dtype=torch.float32)
            check(apply, batch(image), Plan(torch.tensor([label]), torch.tensor([0]), params))


def test_jitter_over_the_colour_cube(apply):
    levels = torch.arange(0, 256, 17 if apply.interpreted else 3, dtype=torch.uint8)
    cube = torch.cartesian_prod(levels, levels, levels).T.reshape(1, 3, len(levels), -1)
    check(apply, cube.repeat(6, 1, 1, 1), plan_for([1] * 6))


def test_strided_views(apply):
    check(apply, batch(*[picture(3, 24, 30)] * len(ORACLES))[:, :, 1::2, 3:], plan_for([*ORACLES]))


def test_a_batch_that_starts_at_an_odd_address(apply):
    images = batch(*[picture(3, 8, 12)] * len(ORACLES)).contiguous()
    shifted = torch.empty(1 + images.numel(), dtype=torch.uint8)[1:].view_as(images).copy_(images)
    check(apply, shifted, plan_for([*ORACLES]))


@pytest.mark.parametrize("width", [19, 20])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_normalising_comes_after_rounding(apply, dtype, tolerance, layout, width):
    images, plan = batch(*[picture(4, 17, width)] * 9).contiguous(memory_format=layout), plan_for(list(range(9)))
    expected = tv.normalize(apply(images, plan) / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    out = apply(images, plan, normalize=True, dtype=dtype)
    assert out.dtype == dtype and out.is_contiguous(memory_format=layout)
    assert (out.float() - expected).abs().max() < tolerance


def test_noise_is_normal_and_independent(apply):
    side = 48 if apply.interpreted else 224
    grey = torch.full((4, 3, side, side), 128, dtype=torch.uint8)
    plan = plan_for([4] * 4)
    out = apply(grey, plan)
    noise = (out.double() - 128) / 20
    error = 4.5 / noise.numel() ** 0.5
    assert abs(noise.mean()) < error and abs(noise.std() - 1) < error
    edges = torch.arange(60, 196)
    below = torch.stack([(out <= edge).double().mean() for edge in edges])
    assert (below - torch.special.ndtr((edges + 0.5 - 128) / 20)).abs().max() < error / 2
    # The autocorrelation at every lag in sample, channel, row and column; of the squares too, as pairs share a radius.
    for values in (noise, (noise**2 - 1) / 2**0.5):
        correlation = torch.fft.ifftn(torch.fft.fftn(values).abs() ** 2).real.flatten()[1:] / noise.numel()
        assert correlation.abs().max() < 1.5 * error
    alone = Plan(plan.labels[2:3], plan.seeds[2:3], plan.params[2:3])
    assert torch.equal(apply(grey[:1].contiguous(memory_format=torch.channels_last), alone)[0], out[2])


def test_noise_clamps_and_can_keep_to_one_channel(apply):
    task = [manipulation("channel-noise", green=20)]
    images = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1).repeat(1, 3, 16, 16)
    out = apply(images, PretextTask(task).draw(torch.arange(2)), task)
    assert torch.equal(out[:, ::2], images[:, ::2])
    assert 20 < out[0, 1].max() < 128 < out[1, 1].min() < 235
