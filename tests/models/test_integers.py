"""Linear layers in integers against float64, and class tokens against timm's own blocks."""

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cgfast.errors import CgfastError
from cgfast.models import integers
from cgfast.models.inference import Frozen
from cgfast.models.integers import TILE_COLUMNS, IntegerLinear
from cgfast.models.network import Network, backbone_only

needs_avx2 = pytest.mark.skipif(not integers.ARE_FASTER, reason="needs AVX2")


@needs_avx2
@given(
    st.integers(0, 120), st.sampled_from([2, 6, 64, 770, 3072]), st.integers(1, 3), st.booleans(), st.integers(-8, 8)
)
def test_products_are_right_to_four_digits_of_the_lengths(rows, width, panels, has_bias, exponent):
    torch.manual_seed(rows)
    linear, inputs = nn.Linear(width, panels * TILE_COLUMNS, has_bias), torch.randn(rows, width) * 10.0**exponent
    inputs[::3, 0] *= 1000  # as ViTs have them
    inputs[1::7] = 0
    found, expected = IntegerLinear(linear)(inputs), linear.double()(inputs.double())
    lengths = inputs.norm(dim=1, keepdim=True) * linear.weight.norm(dim=1)
    assert found.shape == expected.shape and ((found - expected).abs() <= 1e-4 * lengths + 1e-6).all()


@needs_avx2
@pytest.mark.parametrize("row", [torch.ones(4096), torch.eye(4096)[0]], ids=["even", "one value"])
def test_the_largest_sums_do_not_overflow(row):
    linear = nn.Linear(len(row), TILE_COLUMNS, bias=False).requires_grad_(False)
    linear.weight[:] = row
    inputs = torch.stack([row, -row])
    assert torch.allclose(IntegerLinear(linear)(inputs), linear(inputs), rtol=3e-3)


@needs_avx2
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_stays_so(value):
    inputs = torch.ones(2, 8)
    inputs[0, 3] = value
    found = IntegerLinear(nn.Linear(8, TILE_COLUMNS))(inputs).isfinite()
    assert not found[0].any() and found[1].all()


@pytest.mark.parametrize("activation", ["gelu", "quick_gelu"])
def test_class_tokens_are_those_of_timms_blocks(activation):
    torch.manual_seed(0)
    network = Network(f'timm:test_vit{{"act_layer":"{activation}"}}', 2, blocks=(2, 4, 5))
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.2)
    weights, crops = network.weights(), torch.randint(0, 256, (3, 3, 160, 160), dtype=torch.uint8)
    plain, outputs = timm.create_model("test_vit", num_classes=0, act_layer=activation).eval(), []
    plain.load_state_dict(backbone_only(weights))
    for number in (2, 4, 5):
        plain.blocks[number - 1].register_forward_hook(lambda _, __, output: outputs.append(output[:, 0].detach()))
    mean, std = (torch.tensor(plain.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    plain((crops / 255 - mean) / std)
    expected = torch.cat([torch.layer_norm(each, [64]) for each in outputs], 1)
    for exact, tolerance in ((True, 1e-4), (False, 3e-3)):
        frozen = Frozen(network.architecture, weights, torch.device("cpu"), torch.float32, network.blocks, exact)
        assert (frozen.features(crops) - expected).abs().max() < tolerance


@pytest.mark.parametrize(("model", "blocks"), [("timm:test_vit", (5, 7)), ("timm:test_vit", (3, 2)), ("enet", (1, 2))])
def test_blocks_that_a_backbone_lacks_are_refused(model, blocks):
    with pytest.raises(CgfastError, match="no class tokens"):
        Network(model, 2, blocks)
