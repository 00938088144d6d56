import platform
import shutil

import mahotas
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.feature import graycomatrix, local_binary_pattern

from cgfast.baselines.texture import resize, texture_features
from cgfast.files import load_arrays
from tests.helpers import picture, pillow

# Compilers for Arm may fuse scikit-image's multiply-adds, which decides ties in flat regions another way.
EXACT_TIES = platform.machine() == "x86_64"


def check(pixels):
    image = Image.fromarray(pixels).resize((256, 256), Image.Resampling.BICUBIC)
    rgb, grey, found = np.asarray(image), np.array(image.convert("L")), texture_features(resize(pixels))
    assert found.shape == (305,) and np.isfinite(found).all()
    means = [block.mean((0, 1)) for band in np.vsplit(rgb, 4) for block in np.hsplit(band, 2)]
    assert np.allclose(found[:48], np.concatenate([[*mean, *(100 * mean / (mean.sum() or 1))] for mean in means]))
    counts = graycomatrix(grey, [1], [0], int(grey.max()) + 1, symmetric=True)[..., 0, 0]
    expected = mahotas.features.texture.haralick_features([counts], compute_14th_feature=True)[0]
    assert np.allclose(found[48:62], expected, rtol=1e-6, atol=1e-6)
    patterns = local_binary_pattern(grey, 16, 1, "nri_uniform").astype(int)
    error = np.abs(found[62:] - np.bincount(patterns.ravel(), minlength=243) / 256**2).sum()
    assert error == 0 or (not EXACT_TIES and (error < 0.1 or len(np.unique(grey)) < 100))


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(5, 300), st.sampled_from([1, 3, 64]))
def test_features_equal_the_oracles(seed, side, step):
    check(picture(seed, side, 256) // step * step)


@pytest.mark.parametrize("level", [0, 7, 255])
def test_flat_images(level):
    check(np.full((20, 30, 3), level, np.uint8))


def test_stripes_whose_eigenvalues_repeat():
    check(np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None] // 8 * 8, (256, 256, 3)).copy())


@pytest.mark.full
def test_real_images(shared):
    for path in sorted((shared / "data/cg-vs-photo").glob("*/*/*"))[::8]:
        check(pillow(path))


def test_features_of_a_messy_folder_equal_those_of_its_dataset(cli, toy, tmp_path):
    shutil.copytree(toy / "test", tmp_path / "messy")
    (tmp_path / "messy/cg/00-cut.jpg").write_bytes((toy / "test/cg/00.jpg").read_bytes()[:900])
    (tmp_path / "messy/photo/gone.jpg").symlink_to("nowhere")
    assert "00-cut.jpg" in cli("features", "texture", tmp_path / "messy", "--out", tmp_path / "a.npz").err
    cli("features", "texture", toy / "test.beton", "--out", tmp_path / "b.npz")
    loose, stored = (load_arrays(tmp_path / name) for name in ("a.npz", "b.npz"))
    assert all(np.array_equal(loose[key], stored[key]) for key in ("features", "labels", "paths", "classes"))
