"""The contrastive views, and the primitives that only they use, against torchvision."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as tv

from cgfast import PretextTask
from cgfast.manipulations.arrays import NumpyArrays
from cgfast.manipulations.distortions import Distortion, chain
from tests.helpers import distance, picture

ORACLES = {
    "none": lambda x, p: x,
    "brightness": lambda x, p: tv.adjust_brightness(x, p[0]),
    "contrast": lambda x, p: tv.adjust_contrast(x, p[0]),
    "saturation": lambda x, p: tv.adjust_saturation(x, p[0]),
    "hue": lambda x, p: tv.adjust_hue(x, p[0]),
    "grey": lambda x, p: tv.rgb_to_grayscale(x, 3),
    "gaussian": lambda x, p: tv.gaussian_blur(x, [2 * int(p[1]) + 1] * 2, [p[0]] * 2),
    "solarize": lambda x, p: tv.solarize(x, p[0]),
}
LAYOUTS = (torch.channels_last, torch.contiguous_format)


def pictures(count, height, width):
    return torch.from_numpy(np.stack([picture(n, height, width) for n in range(count)])).permute(0, 3, 1, 2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (19, 92)])
def test_each_step_alone(backend, shape, layout):
    task = PretextTask(["brightness", "contrast", "saturation", "hue", "grey", "solarize"], backend.name)
    labels = torch.tensor([0, 1, 1, 2, 3, 4, 5])
    plan, images = task.draw(torch.arange(7), labels), pictures(7, *shape).contiguous(memory_format=layout)
    out = task.apply(images.to(backend.device), plan).cpu()
    for image, result, label, params in zip(images, out, labels.tolist(), plan.params.tolist(), strict=True):
        assert distance(result, ORACLES[task.classes[label]](image.contiguous(), params)) <= 1, (label, params)


def test_views_match_torchvision_sample_by_sample(backend):
    count, side = (12, 40) if backend.interpreted else (48, 100)
    images, seeds = pictures(count, side, side), torch.arange(count) + 20
    distortion = Distortion(1.0, solarize=(0, 0.4), backend=backend.name)
    found = distortion(images.to(backend.device), seeds.to(backend.device)).cpu()
    steps, used = chain(distortion, side // 20).planner.draw(NumpyArrays(), seeds.numpy()), set()
    for row, (image, result) in enumerate(zip(images, found, strict=True)):
        for step in steps:
            used.add(name := step.choices.manipulations[step.numbers[row]].name)
            params = step.params[row].tolist()
            # The whole width that the image allows: what cgfast leaves out of it must not matter.
            image = ORACLES[name](image, [params[0], side // 20] if name == "gaussian" else params)
        error = (result.float() - image).abs()
        assert error.mean() < 1.5 and error.max() <= 8  # rounding, amplified by up to four steps
    assert used == set(ORACLES)


def test_draws_follow_the_chances_of_each_view():
    distortion = Distortion(0.5, blur=(1.0, 0.1), solarize=(0.0, 0.2))
    steps = chain(distortion, 7).planner.draw(NumpyArrays(), np.arange(20_000))
    shares = [(step.numbers > 0).reshape(-1, 2).mean(0) for step in steps[3:]]
    assert np.allclose(shares, [[0.8, 0.8], [0.2, 0.2], [1, 0.1], [0, 0.2]], atol=0.015)
    orders = np.stack([step.numbers for step in steps[:4]], 1)
    factors = np.concatenate([step.params[:, :1] for step in steps[:4]], 1)
    assert len(np.unique(orders, axis=0)) == 25
    ranges = [(factors[orders == number].min(), factors[orders == number].max()) for number in range(1, 5)]
    assert np.allclose(ranges, [[0.6, 1.4]] * 3 + [[-0.1, 0.1]], atol=1e-3)
