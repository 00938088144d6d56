"""Pictures of which regions push a detector away from the photo class.

Each tile's log-odds are spread over the cells of the network's last feature map by activation times gradient.
For a ResNet with two classes that is exact: the cells average to the tile's log-odds.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image

from cgfast.errors import CgfastError
from cgfast.evaluation.detector import CropClassifier, Detector
from cgfast.evaluation.inputs import Input, expand
from cgfast.files import atomic, check_new
from cgfast.loading.views import cut_views, view_windows
from cgfast.loading.windows import HEIGHT, LEFT, SCALED, TOP, WIDTH, X, Y
from cgfast.models.network import Network
from cgfast.normalization import normalize
from cgfast.outputs import HEATMAP_SUFFIX

MOST_TILES = 64
MAX_SIDE = 1024


def _cell_log_odds(network: Network, crops: torch.Tensor, photo: int) -> np.ndarray:
    maps: list[torch.Tensor] = []

    def remember(_: Any, __: Any, output: Any) -> None:
        if torch.is_tensor(output) and output.ndim == 4 and (not maps or output[0, 0].numel() > 1):
            maps[:] = [output]

    hooks = [module.register_forward_hook(remember) for module in network.modules()]
    with torch.enable_grad():
        logits = network(normalize(crops).requires_grad_())
        others = [label for label in range(logits.shape[1]) if label != photo]
        odds = logits[:, others].logsumexp(1) - logits[:, photo]
        (gradient,) = torch.autograd.grad(odds.sum(), maps)
    for hook in hooks:
        hook.remove()
    cells = (maps[0] * gradient).sum(1) * maps[0][0, 0].numel()
    return (cells + (odds - cells.mean((1, 2)))[:, None, None]).detach().cpu().numpy()


def log_odds_map(network: Network, classifier: CropClassifier, pixels: np.ndarray, photo: int) -> np.ndarray:
    """The log-odds against the photo class over the image, at most MAX_SIDE across; NaN where no tile lay."""
    size, shape = classifier.size, np.array(pixels.shape[:2])
    zoom = min(1, MAX_SIDE / shape.max())
    windows = view_windows(shape[0], shape[1], size, classifier.crop, "tiled", MOST_TILES)
    crops = torch.from_numpy(cut_views(pixels, windows, size)).permute(0, 3, 1, 2).to(classifier.frozen.device)
    cells = np.concatenate([_cell_log_odds(network, part, photo) for part in crops.split(8)])
    total, count = np.zeros((2, *np.ceil(shape * zoom).astype(int)))
    for window, values in zip(windows, cells, strict=True):
        scale = window[[HEIGHT, WIDTH]] / window[SCALED] * zoom
        corner = window[[TOP, LEFT]] * zoom + window[[Y, X]] * scale
        (top, left), (bottom, right) = np.floor(corner).astype(int), np.ceil(corner + size * scale).astype(int)
        tile = np.asarray(Image.fromarray(values).resize((right - left, bottom - top), Image.Resampling.BILINEAR))
        area = slice(max(top, 0), bottom), slice(max(left, 0), right)
        height, width = total[area].shape
        total[area] += tile[max(-top, 0) :, max(-left, 0) :][:height, :width]
        count[area] += 1
    return total / np.where(count > 0, count, np.nan)


def _targets(inputs: Iterable[Input], folder: Path) -> dict[Path, Input]:
    """A file for each input, numbered from the second of one name."""
    targets: dict[Path, Input] = {}
    copies: Counter[str] = Counter()
    for item in inputs:
        name = Path(str(item.path)).name[:200]
        target = folder / f"{name}{HEATMAP_SUFFIX}"
        while target in targets:
            copies[name] += 1
            target = folder / f"{name}-{copies[name] + 1}{HEATMAP_SUFFIX}"
        targets[target] = item
    return targets


def write_heatmaps(
    detector: Detector, paths: Sequence[Path], folder: Path, photo_name: str | None, overwrite: bool
) -> None:
    """One PNG an image: red regions look rendered and blue ones photographed."""
    classifier, photo = detector.classifier, detector.photo_class(photo_name)
    if not isinstance(classifier, CropClassifier):
        raise CgfastError("`heatmap` needs a network, and this run is a baseline")
    targets = _targets(expand(paths, detector.processing), folder)
    for target in targets:
        check_new(target, overwrite)
    network = classifier.frozen.network()
    for target, item in targets.items():
        try:
            pixels = item.processing.apply(item.load())
        except CgfastError:
            continue  # the prediction reports it
        odds = log_odds_map(network, classifier, pixels, photo) / (detector.temperature or 1)
        colours = colormaps["coolwarm"](0.5 + 0.5 * np.tanh(np.nan_to_num(odds) / 4), bytes=True)[..., :3]
        grey = Image.fromarray(pixels).convert("L").resize(odds.shape[::-1]).convert("RGB")
        with atomic(target) as partial:
            Image.blend(grey, Image.fromarray(colours), 0.55).save(partial, "PNG")
