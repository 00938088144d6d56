import pytest
import torch

from cgfast import CgfastError
from cgfast.models.early import early_layers
from cgfast.models.network import Network

EARLY = {
    "resnet18": ("conv1.", "bn1.", "layer1.", "layer2."),
    "timm:test_vit": ("cls_token", "pos_embed", "patch_embed.", "blocks.0.", "blocks.1.", "blocks.2."),
    "timm:test_efficientnet": ("conv_stem.", "bn1.", "blocks.0.", "blocks.1."),
    "timm:test_convnext": ("stem.", "stages.0.", "stages.1."),
}


@pytest.mark.parametrize("architecture", EARLY)
def test_a_step_moves_everything_but_the_early_layers(architecture):
    torch.manual_seed(0)
    network = Network(architecture, 2).train()
    early, before = early_layers(network), network.weights()
    for parameter in early.parameters:
        parameter.requires_grad_(False)
    for module in early.modules:
        module.eval()
    network(torch.randn(2, 3, 160, 160) if "vit" in architecture else torch.randn(2, 3, 64, 64)).sum().backward()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += parameter.grad is not None
    fixed = [key for key, value in network.weights().items() if torch.equal(value, before[key])]
    assert fixed == [key for key in before if key.startswith(EARLY[architecture])]


def test_register_tokens_belong_to_the_stem():
    with torch.device("meta"):
        network = Network("timm:vit_small_patch14_reg4_dinov2", 2)
    assert network.backbone.reg_token in set(early_layers(network).parameters)


def test_a_model_without_coarse_groups_is_divided_by_its_blocks():
    with torch.device("meta"):
        network = Network("timm:rdnet_tiny", 2)
    assert 0.3 < len(early_layers(network).parameters) / len(list(network.parameters())) < 0.7


def test_a_model_without_stages_is_refused():
    with torch.device("meta"), pytest.raises(CgfastError, match=r"enet has no early and late stages.*`freeze_early`"):
        early_layers(Network("enet", 2))
