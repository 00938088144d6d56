from types import SimpleNamespace

import pytest

from tests.helpers import STAND_IN, need_triton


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
    if name == "triton":
        need_triton(device)
    return SimpleNamespace(name=name, device=device, interpreted=name == "triton" and (device == "cpu" or STAND_IN))
