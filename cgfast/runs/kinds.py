"""Types of settings that several commands share. Quick to import."""

from typing import Annotated, Literal

from msgspec import Meta

Crop = Literal["resized", "native", "whole"]
Scoring = Literal["center", "ten", "tiled", "square"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Side = Annotated[int, Meta(ge=8, le=4000)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
FoldCount = Annotated[int, Meta(ge=2, le=1000)]
Name = Annotated[str, Meta(min_length=1)]
