"""timm's models, from an architecture string that says all there is to know about one but its weights."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cgfast.errors import CgfastError
from cgfast.models.uninitialised import Uninitialised
from cgfast.text import some

TIMM = "timm:"
NORMALISATION = ("mean", "std")
# A string can come from anyone's file, so it passes on none of the arguments with which timm reads or fetches files.
ARGUMENTS = (
    *("img_size", "patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio", "act_layer", "global_pool"),
    *("class_token", "reg_tokens", "no_embed_class", "pre_norm", "fc_norm", "qkv_bias", "qk_norm", "init_values"),
    *("drop_rate", "drop_path_rate"),
)
# The modules of timm whose models can resample their position embeddings for each input.
_RESAMPLING = ("vision_transformer", "vision_transformer_hybrid", "deit", "eva")


@dataclass(frozen=True)
class TimmModel:
    """Written as timm:NAME, followed by any options in JSON: timm:test_vit{"depth":2}."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    """Where it differs from timm's model of that name: in normalisation, or in arguments."""

    def __post_init__(self) -> None:
        import timm

        if ":" in self.name or not timm.is_model(self.name):
            raise CgfastError(f"timm has no model {self.name!r}; names look like {TIMM}resnet50.a1_in1k")
        if unknown := [key for key in self.options if key not in (*NORMALISATION, *ARGUMENTS)]:
            raise CgfastError(f"cannot give {self.name} the arguments {some(unknown)}, only {', '.join(ARGUMENTS)}")

    @classmethod
    def parse(cls, architecture: str) -> Self:
        name, brace, rest = architecture.removeprefix(TIMM).partition("{")
        try:
            options = json.loads(brace + rest or "{}")
        except (ValueError, RecursionError) as error:
            raise CgfastError(f"the options of {architecture} are not valid JSON: {error}") from error
        return cls(name, options)

    def __str__(self) -> str:
        options = json.dumps(self.options, separators=(",", ":"), sort_keys=True) if self.options else ""
        return f"{TIMM}{self.name}{options}"

    @property
    def takes_any_size(self) -> bool:
        from timm.models import model_entrypoint

        return model_entrypoint(self.name).__module__.removeprefix("timm.models.") in _RESAMPLING

    def keywords(self, **overlay: Any) -> dict[str, Any]:
        """For `timm.create_model`."""
        overlay |= {key: value for key, value in self.options.items() if key in NORMALISATION}
        arguments = {key: value for key, value in self.options.items() if key in ARGUMENTS}
        return {"num_classes": 0} | arguments | ({"pretrained_cfg_overlay": overlay} if overlay else {})

    def create(self, any_size: bool = True) -> Any:
        """With random weights. Position embeddings keep the model's own size, whatever the size of the images."""
        import timm

        resamples = any_size and self.takes_any_size
        try:
            model: Any = timm.create_model(self.name, **self.keywords(), dynamic_img_size=resamples or None)
        except Exception as error:  # a wrong tag or argument fails in many ways
            raise CgfastError(f"cannot make {self}: {error}") from error
        if resamples and (patch := patch_side(model)) and model.patch_embed.img_size[0] % patch:
            model.patch_embed.img_size = None  # or timm would refuse the model's own size: SigLIP's 384, with 14
        return model

    def for_one_size(self, model: Any, size: int) -> Any:
        """Instead of one that `create` made: the same model, with position embeddings resampled once and for all."""
        if not self.takes_any_size:
            return model
        model.set_input_size(img_size=(size, size))
        with Uninitialised():
            fixed = replace(self, options=self.options | {"img_size": size}).create(any_size=False)
            fixed.load_state_dict(model.state_dict())
        return fixed


def patch_side(model: Any) -> int | None:
    """Of a ViT that takes any multiple of it."""
    from timm.layers import PatchEmbed

    if getattr(model, "dynamic_img_size", False) and isinstance(getattr(model, "patch_embed", None), PatchEmbed):
        return model.patch_embed.patch_size[0]
    return None


def own_side(model: Any) -> int:
    """The size that the model was defined for."""
    size = getattr(getattr(model, "patch_embed", None), "img_size", None) or model.pretrained_cfg["input_size"]
    return size if isinstance(size, int) else size[-1]
