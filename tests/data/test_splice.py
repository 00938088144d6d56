import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cgfast.data.decode import decode
from cgfast.data.jpeg.codec import read_header
from cgfast.data.jpeg.splice import RegionDecoder
from cgfast.data.jpeg.tiles import add_tiles
from tests.helpers import encode, finish, picture, pillow, python


@st.composite
def boxes(draw):
    height, width = draw(st.integers(1, 70)), draw(st.integers(1, 100))
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    return height, width, [top, left, draw(st.integers(top + 1, height)), draw(st.integers(left + 1, width))]


def noise(height, width):
    return np.random.default_rng(height * width).integers(0, 256, (height, width, 3), np.uint8)


def check_box(data, box, whole=None):
    whole = pillow(data) if whole is None else whole
    pixels, top, left = RegionDecoder().decode(np.frombuffer(data, np.uint8), *whole.shape[:2], box)
    found = pixels[box[0] - top : box[2] - top, box[1] - left : box[3] - left]
    assert np.array_equal(found, whole[box[0] : box[2], box[1] : box[3]])
    return pixels


@settings(max_examples=500)
@given(boxes(), st.sampled_from([0, 1, 2, "grey"]), st.integers(0, 4), st.booleans())
def test_a_box_equals_the_same_box_of_pillows_decode(shape, layout, interval, progressive):
    height, width, box = shape
    image = Image.fromarray(noise(height, width)).convert("L" if layout == "grey" else "RGB")
    options = {"subsampling": 2 if layout == "grey" else layout, "progressive": progressive and interval == 4}
    check_box(encode(image, restart_marker_blocks=interval, **options), box)


@pytest.mark.parametrize("width", range(17, 23))
def test_boxes_in_a_narrow_last_tile(width):
    data = encode(noise(20, width), subsampling=2, restart_marker_blocks=1)
    for left in range(14, width):
        check_box(data, [17, left, 20, width])


@given(boxes(), st.sampled_from(["1x2", "4x1", "2x2"]), st.booleans())
def test_rarer_layouts_through_jpegtran(jpegtran, shape, sampling, progressive):
    height, width, box = shape
    command = [jpegtran.replace("jpegtran", "cjpeg"), "-sample", sampling, *["-progressive"] * progressive]
    data = subprocess.run(command, input=encode(noise(height, width), "PPM"), capture_output=True, check=True).stdout
    tiled = add_tiles(jpegtran, data, read_header(data), decode(data).pixels)
    assert b"\xff\xc2" not in tiled[: tiled.index(b"\xff\xda")]
    check_box(tiled, box, pillow(data))


def test_only_the_tiles_under_the_box_are_decoded():
    data = encode(picture(0, 320, 320), subsampling=0, restart_marker_blocks=2)
    assert check_box(data, [100, 100, 130, 130]).shape == (40, 48, 3)


def test_a_rewrite_that_changes_pixels_is_dropped(jpegtran):
    data = encode(picture(0))
    assert add_tiles(jpegtran, data, read_header(data), pillow(data) ^ 1) is None
    assert add_tiles("false", data, read_header(data), pillow(data)) is None


@pytest.mark.full
def test_fuzzed_files_stay_within_bounds(tmp_path):
    """With Numba's bounds checks on, a stray index would raise IndexError."""
    script = f"""
import os
os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR={str(tmp_path)!r})
import numpy as np
from cgfast.data.jpeg.splice import RegionDecoder
from cgfast.errors import BadImageError
from tests.helpers import encode, picture
random, outcomes = np.random.default_rng(0), [0, 0]
for trial in range(6000):
    if trial % 100 == 0:
        sound = np.frombuffer(encode(picture(trial), subsampling=trial % 3, restart_marker_blocks=1), np.uint8)
    data = sound[: random.integers(len(sound))].copy() if trial % 5 == 0 else sound.copy()
    for place in random.integers(0, random.choice([200, 700, 5000]), random.integers(4)) if len(data) else ():
        data[place % len(data)] = random.choice([0, 0xFF, 0xD0, 0xD9, 0xDA, random.integers(256)])
    data.flags.writeable = False
    try:
        pixels, top, left = RegionDecoder().decode(data, 48, 64, [20, 20, 48, 60])
        assert top <= 20 and left <= 20 and top + pixels.shape[0] == 48 and left + pixels.shape[1] >= 60
        outcomes[0] += 1
    except BadImageError:
        outcomes[1] += 1
assert min(outcomes) > 500, outcomes
"""
    finish(python("-c", script))


@pytest.mark.full
def test_real_photos(shared, jpegtran):
    random = np.random.default_rng(0)
    for path in sorted((shared / "data/photos").iterdir()):
        image = decode(data := path.read_bytes())
        assert np.array_equal(image.pixels, pillow(data))
        if image.plain_jpeg:
            (top, bottom), (left, right) = (
                np.sort(random.integers(0, side, 2)).tolist() for side in image.pixels.shape[:2]
            )
            check_box(
                add_tiles(jpegtran, data, image.plain_jpeg, image.pixels),
                [top, left, bottom + 1, right + 1],
                image.pixels,
            )
