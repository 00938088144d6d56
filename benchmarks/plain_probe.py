"""The peer of the default detector: frozen CLIP and logistic regression, as a plain timm loop in fp32."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cgfast.models.importing import from_timm
from cgfast.models.timm_models import TIMM
from cgfast.runs.backbone import DEFAULT_FOUNDATION

BATCH_SIZE = 4  # larger batches are slower on a CPU


class PlainClip:
    def __init__(self) -> None:
        architecture, weights = from_timm(DEFAULT_FOUNDATION)
        self.model: Any = timm.create_model(architecture.removeprefix(TIMM), num_classes=0).eval()
        self.model.load_state_dict(weights)
        config = timm.data.resolve_data_config(self.model.pretrained_cfg) | {"crop_pct": 1.0}
        self._transform = timm.data.create_transform(**config)

    def _batches(self, files: Sequence[Any], batch_size: int) -> Any:
        for first in range(0, len(files), batch_size):
            images = (Image.open(file).convert("RGB") for file in files[first : first + batch_size])
            yield torch.stack([self._transform(image) for image in images])

    @torch.inference_mode()
    def features(self, files: Sequence[Any], batch_size: int = BATCH_SIZE) -> np.ndarray:
        return torch.cat([self.model(batch) for batch in self._batches(files, batch_size)]).numpy()

    @torch.inference_mode()
    def probabilities(
        self, files: Sequence[Path], head: dict[str, torch.Tensor], blocks: Sequence[int], batch_size: int
    ) -> np.ndarray:
        """Those of a cgfast head, before its temperature. It stops after the last block that the head reads."""
        rows = []
        for batch in self._batches(files, batch_size):
            outputs = self.model.forward_intermediates(
                batch,
                [block - 1 for block in blocks],
                return_prefix_tokens=True,
                stop_early=True,
                output_fmt="NLC",
                intermediates_only=True,
            )
            tokens = [torch.layer_norm(prefix[:, 0], prefix.shape[-1:]) for _, prefix in outputs]
            rows.append(torch.cat(tokens, 1) @ head["fc.weight"].T + head["fc.bias"])
        return torch.cat(rows).double().softmax(1).numpy()


def fit(features: np.ndarray, labels: np.ndarray) -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(alpha=100, class_weight="balanced")).fit(features, labels)
