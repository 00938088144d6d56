"""The settings of `cgfast features` and `cgfast baseline`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cgfast.flags import Switch, parsed_by, unset
from cgfast.runs.kinds import FoldCount, Name, Precision, Seed, Side

Kind = Literal["texture", "deep"]


@dataclass(frozen=True)
class ExtractorSettings:
    """The backbone of deep features."""

    init: Name | None = None
    """A run, a file, a folder, timm:NAME, hf-hub:NAME or scratch (timm:resnet50.tv_in1k)."""
    model: Name | None = None
    """The architecture, where the weights do not give it."""
    size: Side | None = None
    """The whole image is resized to this square (224)."""
    device: str = "auto"
    """cpu, cuda or cuda:N."""
    precision: Precision = "fp32"
    """Half precision is faster, and right to two digits."""
    seed: Seed = 0
    """Seeds random weights, and a baseline's divisions."""


@dataclass(frozen=True)
class BaselineSettings:
    classifier: Annotated[tuple[str, ...], parsed_by(tuple, nargs="*"), unset("NAME [NAME ...]")] = ()
    """Any of softmax, knn, xgboost, linear-svm and rbf-svm; the last is saved (for texture the last, for deep all)."""
    folds: FoldCount | None = None
    """Folds by group (5 for deep; texture has three splits unless this is given)."""
    group_by: Name | None = None
    """Folds and splits also keep whole each value of this column of the manifest, such as source."""
    hold_out: Name | None = None
    """In place of folds: test on each value of this column of the manifest in turn."""
    overwrite: Switch = False
    """Replace the baseline in that folder."""
    extractor: ExtractorSettings = ExtractorSettings()
