"""Texture features against scikit-image and mahotas, and the SVM grid against GridSearchCV."""

import multiprocessing
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mahotas
import numpy as np
from PIL import Image
from skimage.feature import graycomatrix, local_binary_pattern
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.common import main
from cgfast import open_dataset
from cgfast.baselines import svm
from cgfast.baselines.texture import resize, texture_features
from cgfast.bench.timing import Settings, Turn, race
from cgfast.machine import ordered_map


def with_libraries(image: Image.Image) -> np.ndarray:
    """Only the one direction that is needed: mahotas.features.haralick would compute four."""
    grey, means = np.array(image.convert("L")), np.asarray(image).reshape(4, 64, 2, 128, 3).mean((1, 3))
    counts = graycomatrix(grey, [1], [0], symmetric=True)[..., 0, 0]
    haralick = mahotas.features.texture.haralick_features([counts], compute_14th_feature=True)[0]
    patterns = np.bincount(local_binary_pattern(grey, 16, 1, "nri_uniform").astype(int).ravel(), minlength=243)
    return np.concatenate(
        [means.ravel(), (100 * means / means.sum(2, keepdims=True)).ravel(), haralick, patterns / grey.size]
    )


def once(work: Callable[[], Any], images: int) -> Turn:
    def turn() -> float:
        start = time.perf_counter()
        work()
        return images / (time.perf_counter() - start)

    return turn


def suite(settings: Settings, args: Namespace, _: Path) -> dict[str, Any]:
    data, cores = open_dataset(args.labelled), settings.cores
    images = [resize(data.image(index)) for index in range(len(data))]
    x, y, folds = scale([texture_features(image) for image in images]), data.labels, np.arange(len(data)) % 3
    with multiprocessing.get_context("fork").Pool(cores, threadpool_limits, (1,)) as pool:
        contenders = {
            "cgfast": once(lambda: list(ordered_map(texture_features, images, cores)), len(images)),
            "scikit-image + mahotas": once(lambda: pool.map(with_libraries, images), len(images)),
        }
        texture = race("texture features of resized images", contenders, settings.rounds)
    grid = {"C": svm.COSTS, "gamma": svm.GAMMAS}
    search = GridSearchCV(SVC(max_iter=svm.MAX_ITERATIONS), grid, cv=PredefinedSplit(folds), n_jobs=cores, refit=False)
    contenders = {
        "cgfast": once(lambda: svm.grid_search(svm.pairwise(x, x, linear=False), y, folds, svm.GAMMAS), len(x)),
        "GridSearchCV": once(lambda: search.fit(x, y), len(x)),
    }
    return {
        "cases": [texture, race(f"13 x 13 RBF grid, 3 folds, {len(x)} x 305 features", contenders, settings.rounds)]
    }


if __name__ == "__main__":
    main(suite)
