import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as tv

from cgfast.manipulations.distortions import Distortion, distort
from tests.helpers import picture

JITTERS = tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_views_match_torchvision_sample_by_sample(device):
    images = torch.from_numpy(np.stack([picture(n, 100, 100) for n in range(48)])).permute(0, 3, 1, 2)
    drawn = Distortion(1.0, solarize=(0, 0.4)).draw(torch.arange(48, device=device))
    found = distort(images.to(device), drawn).cpu()
    for image, result, order, factors, grey, sigma, solarize in zip(
        images, found, *(part.tolist() for part in drawn), strict=True
    ):
        for step in order if order[0] >= 0 else ():
            image = JITTERS[step](image, factors[step])
        image = tv.rgb_to_grayscale(image, 3) if grey else image
        image = tv.gaussian_blur(image, [11, 11], [sigma] * 2) if sigma else image
        error = (result.float() - (tv.solarize(image, 128) if solarize else image)).abs()
        assert error.mean() < 1.5 and error.max() <= 8  # rounding, amplified by up to four steps


def test_draws_follow_the_chances_of_each_view():
    drawn = Distortion(0.5, blur=(1.0, 0.1), solarize=(0.0, 0.2)).draw(torch.arange(20_000))
    shares = [
        each.float().view(-1, 2).mean(0).tolist()
        for each in (drawn.order[:, 0] >= 0, drawn.grey, drawn.sigma > 0, drawn.solarize)
    ]
    assert np.allclose(shares, [[0.8, 0.8], [0.2, 0.2], [1, 0.1], [0, 0.2]], atol=0.015)
    assert len(drawn.order.unique(dim=0)) == 25
    assert np.allclose(
        torch.stack(drawn.factors.aminmax(dim=0)), [[0.6, 0.6, 0.6, -0.1], [1.4, 1.4, 1.4, 0.1]], atol=1e-3
    )
