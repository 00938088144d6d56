"""Pictures of which regions push a detector away from the photo class.

Each view of the verdict is scored again with one cell of a grid painted grey, and the cell's heat is the log-odds that
the view loses by it. Being measured, that is true of any backbone. On a ViT, gradients do no better than chance.

A grey square itself looks rendered, wherever it lies. So a view's cells are shifted alike, to add up to its log-odds.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched
from math import isqrt
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image

from cgfast.errors import CgfastError
from cgfast.evaluation.detector import CropClassifier, Detector
from cgfast.evaluation.inputs import Input, expand
from cgfast.files import atomic, check_new
from cgfast.loading.views import view_windows
from cgfast.loading.windows import FLIP, HEIGHT, SCALED_HEIGHT, TOP, Y
from cgfast.normalization import MEAN
from cgfast.outputs import HEATMAP_SUFFIX
from cgfast.progress import Progress

BUDGET_CROPS = 100  # for an image; the more views it has, the coarser their grids
LEAST_CELLS, MOST_CELLS = 3, 7  # a side
GREY = np.rint(255 * np.array(MEAN)).astype(np.uint8)
MAX_SIDE = 1024
LEAST_SCALE = 0.25  # in log-odds, so that an image in which no region matters stays pale
OPACITY, UNSEEN_BRIGHTNESS = 0.55, 0.35
UNSEEN = -1


class _Axis:
    """The rows (0) or the columns (1) of a window, with the part of the image that it shows cut into cells."""

    def __init__(self, window: np.ndarray, axis: int, size: int, cells: int) -> None:
        self._corner, box, self._side, self._offset = (window[at + axis] for at in (TOP, HEIGHT, SCALED_HEIGHT, Y))
        self._scale, self._size, self._cells = self._side / box, size, cells
        self._is_flipped = bool(axis and window[FLIP])

    def _cells_at(self, scaled: np.ndarray) -> np.ndarray:
        start, stop = max(self._offset, 0), min(self._offset + self._size, self._side)
        cells = ((scaled - start) * self._cells // (stop - start)).astype(int)
        return np.where((start <= scaled) & (scaled < stop), cells, UNSEEN)

    def of_view(self) -> np.ndarray:
        """Each pixel's cell. Where a small image is mirrored to fill the view, so are its cells."""
        before, after = max(-self._offset, 0), max(self._offset + self._size - self._side, 0)
        cells = self._cells_at(max(self._offset, 0) + np.arange(self._size - before - after) + 0.5)
        cells = np.pad(cells, (before, after), "symmetric")
        return cells[::-1] if self._is_flipped else cells

    def of_image(self, places: np.ndarray) -> np.ndarray:
        return self._cells_at((places - self._corner) * self._scale)


def _log_odds(detector: Detector, views: Iterable[np.ndarray], photo: int) -> np.ndarray:
    """Against the photo class. Unlike a probability, they still move when the detector is sure."""
    classifier = detector.classifier
    rows = np.concatenate([classifier(np.stack(batch)) for batch in batched(views, classifier.batch_size)])
    rows = detector.checked(rows).clip(min=np.finfo(rows.dtype).tiny)
    return (np.log(np.delete(rows, photo, 1).sum(1)) - np.log(rows[:, photo])) / (detector.temperature or 1)


def _crop_classifier(detector: Detector) -> CropClassifier:
    if not isinstance(detector.classifier, CropClassifier):
        raise CgfastError("`heatmap` needs a network, and this run is a baseline")
    return detector.classifier


def heat_map(detector: Detector, pixels: np.ndarray, photo: int) -> np.ndarray:
    """Each region's share of the log-odds against the photo class, as a mean over the views that show it.

    It is at most MAX_SIDE across, and NaN where no view lies.
    """
    classifier = _crop_classifier(detector)
    views, size, (height, width) = classifier.views(pixels), classifier.size, pixels.shape[:2]
    windows = view_windows(height, width, size, classifier.crop, classifier.scoring)
    cells = min(max(isqrt(BUDGET_CROPS // len(views)), LEAST_CELLS), MOST_CELLS)
    zoom = min(1, MAX_SIDE / max(height, width))
    shape = max(1, round(height * zoom)), max(1, round(width * zoom))
    ys, xs = ((np.arange(count) + 0.5) * side / count for count, side in zip(shape, (height, width), strict=True))
    total, count = np.zeros((2, *shape))
    for view, window in zip(views, windows, strict=True):
        rows, columns = (_Axis(window, axis, size, cells) for axis in (0, 1))
        numbers = (rows.of_view()[:, None] * cells + columns.of_view())[..., None]
        hidden = [np.where(numbers == number, GREY, view) for number in range(cells**2)]
        odds = _log_odds(detector, [view, *hidden], photo)
        shares = (odds[1:].mean() - odds[1:] + odds[0] / cells**2).reshape(cells, cells)
        row, column = rows.of_image(ys)[:, None], columns.of_image(xs)
        is_seen = (row != UNSEEN) & (column != UNSEEN)
        total += is_seen * shares[row, column]
        count += is_seen
    return total / np.where(count > 0, count, np.nan)


def _picture(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    """The strongest region has the full colour. What the verdict never saw is dark, and has none."""
    grey = np.asarray(Image.fromarray(pixels).convert("L").resize(heat.shape[::-1]))[..., None]
    known = np.nan_to_num(heat)
    colours = colormaps["coolwarm"](0.5 + 0.5 * known / max(abs(known).max(), LEAST_SCALE), bytes=True)[..., :3]
    coloured = (1 - OPACITY) * grey + OPACITY * colours
    return Image.fromarray(np.where(np.isnan(heat)[..., None], UNSEEN_BRIGHTNESS * grey, coloured).astype(np.uint8))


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
    _crop_classifier(detector)
    photo = detector.photo_class(photo_name)
    targets = _targets(expand(paths, detector.processing), folder)
    for target in targets:
        check_new(target, overwrite)
    with Progress("heat maps", len(targets)) as progress:
        for target, item in targets.items():
            try:
                pixels = item.processing.apply(item.load())
            except CgfastError:
                continue  # the prediction reports it
            picture = _picture(pixels, heat_map(detector, pixels, photo))
            with atomic(target) as partial:
                picture.save(partial, "PNG")
            progress.advance()
