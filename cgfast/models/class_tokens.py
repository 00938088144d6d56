"""A ViT's class token after some of its middle blocks, as features.

The last block of a foundation model serves its own training task, such as matching captions. Those before it tell
renders from photos better, above all from few labels, and the rest of the model need not run.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from cgfast.errors import CgfastError

DEPTHS = tuple(twelfths / 12 for twelfths in range(7, 12))
"""Of the blocks that are read, as shares of all."""

Blocks = Sequence[int]
"""Their numbers in rising order, counting from 1. With none, the features are the backbone's own."""


def middle_blocks(backbone: Any) -> tuple[int, ...]:
    """None, unless it is a plain ViT with a class token."""
    if not is_plain_vit(backbone):
        return ()
    blocks = sorted({round(depth * len(backbone.blocks)) for depth in DEPTHS})
    return tuple(blocks) if len(blocks) > 1 else ()


def check_blocks(backbone: Any, blocks: Blocks) -> None:
    numbers = range(1, len(backbone.blocks) + 1) if is_plain_vit(backbone) else ()
    if len(blocks) < 2 or list(blocks) != [number for number in numbers if number in blocks]:
        raise CgfastError(f"this backbone has no class tokens of blocks {list(blocks)} to read")


def class_tokens(vit: Any, images: torch.Tensor, blocks: Blocks) -> torch.Tensor:
    """Side by side, each normalised to a mean of 0 and a deviation of 1."""
    before_last = range(blocks[0] - 1, blocks[-1] - 1)
    outputs = vit.forward_intermediates(
        images, list(before_last), return_prefix_tokens=True, stop_early=True, output_fmt="NLC", intermediates_only=True
    )
    found = [prefix[:, 0] for index, (_, prefix) in zip(before_last, outputs, strict=True) if index + 1 in blocks]
    patches, prefix = outputs[-1]
    found.append(_class_token_after(vit.blocks[blocks[-1] - 1], torch.cat([prefix, patches], 1)))
    tokens = torch.stack(found, 1).float()
    return functional.layer_norm(tokens, tokens.shape[-1:]).flatten(1)


def used_layers(vit: Any, blocks: Blocks) -> list[nn.Module]:
    """The modules that `class_tokens` runs."""
    return [vit.patch_embed, vit.norm_pre, *vit.blocks[: blocks[-1]]]


def _class_token_after(block: Any, tokens: torch.Tensor) -> torch.Tensor:
    """The patches are not needed again, which saves two thirds of the block's work."""
    token = tokens[:, 0] + block.drop_path1(block.ls1(block.attn(block.norm1(tokens))[:, 0]))
    return token + block.drop_path2(block.ls2(block.mlp(block.norm2(token))))


def is_plain_vit(backbone: Any) -> bool:
    if not hasattr(backbone, "cls_token") or backbone.cls_token is None:
        return False
    from timm.models.vision_transformer import Block, VisionTransformer

    return type(backbone) is VisionTransformer and all(type(block) is Block for block in backbone.blocks)
