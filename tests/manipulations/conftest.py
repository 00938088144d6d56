from types import SimpleNamespace

import pytest
import torch

from tests.helpers import STAND_IN


@pytest.fixture(
    params=[
        "numba-cpu",
        "kornia-cpu",
        "triton-cpu",
        pytest.param("triton-cuda", marks=pytest.mark.gpu),
        pytest.param("kornia-cuda", marks=pytest.mark.gpu),
    ]
)
def backend(request):
    name, device = request.param.split("-")
    pytest.importorskip(name)
    if request.param == "triton-cpu" and torch.cuda.is_available():
        pytest.skip("the interpreter is off where there is a GPU")
    return SimpleNamespace(name=name, device=device, interpreted=name == "triton" and (device == "cpu" or STAND_IN))
