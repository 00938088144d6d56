import subprocess

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cgfast.data.decode import decode
from cgfast.data.jpeg.codec import read_header
from cgfast.data.jpeg.region import decode_box
from cgfast.data.jpeg.rewrite import with_interval
from cgfast.data.jpeg.tiles import add_tiles
from tests.helpers import encode, finish, picture, pillow, python
from tests.jpeg.fuzz import SAMPLINGS
from tests.jpeg.writing import random_jpeg


@st.composite
def boxes(draw, most_height=70, most_width=100):
    height, width = draw(st.integers(1, most_height)), draw(st.integers(1, most_width))
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    return height, width, (top, left, draw(st.integers(top + 1, height)), draw(st.integers(left + 1, width)))


def noise(height, width):
    return np.random.default_rng(height * width).integers(0, 256, (height, width, 3), np.uint8)


def check_box(data, box, whole):
    top, left, bottom, right = box
    assert np.array_equal(decode_box(data, *whole.shape[:2], box), whole[top:bottom, left:right])


def check_file(data, box):
    """As it is, and with tiles of the least and of some other size."""
    whole, header = pillow(data), read_header(data)
    check_box(data, box, whole)
    for interval in 1, header.mcus[0]:
        tiled = with_interval(data, header, interval)
        assert np.array_equal(decode(tiled).pixels, whole) and decode(tiled).plain_jpeg
        assert np.array_equal(pillow(tiled), whole)
        check_box(tiled, box, whole)


@settings(max_examples=300)
@given(
    boxes(), st.sampled_from([0, 1, 2, "grey"]), st.integers(0, 20), st.integers(1, 100), st.booleans(), st.booleans()
)
def test_pillows_files(shape, layout, interval, quality, optimize, is_noise):
    height, width, box = shape
    image = Image.fromarray(noise(height, width) if is_noise else picture(0, height, width))
    options = {"subsampling": 2 if layout == "grey" else layout, "quality": quality, "optimize": optimize}
    check_file(
        encode(image.convert("L" if layout == "grey" else "RGB"), restart_marker_blocks=interval, **options), box
    )


@settings(max_examples=150)
@given(st.integers(0, 2**32), boxes(40, 50), st.sampled_from(SAMPLINGS), st.integers(0, 8))
def test_any_tables_and_coefficients(seed, shape, sampling, interval):
    height, width, box = shape
    check_file(random_jpeg(seed, height, width, sampling, interval), box)


@pytest.mark.parametrize("layout", ["420", "422", "440"])
def test_every_edge_of_halved_chroma(layout):
    for side in range(2, 35):
        data = simplejpeg.encode_jpeg(noise(side, side), colorsubsampling=layout)
        whole = pillow(data)
        for cut in range(1, side):
            check_box(data, (0, 0, cut, cut), whole)
            check_box(data, (cut, cut, side, side), whole)


def test_every_colour():
    """Flat blocks at quality 100 keep their Y, Cb and Cr."""
    blue, red = np.mgrid[:256, :256].astype(np.uint8)
    planes = np.dstack([noise(256, 256)[..., 0], blue, red]).repeat(8, 0).repeat(8, 1)
    data = encode(Image.frombytes("YCbCr", (2048, 2048), planes.tobytes()), quality=100, subsampling=0)
    check_box(data, (0, 0, 2048, 2048), pillow(data))


@pytest.mark.parametrize(
    "data",
    [
        encode(picture(0), progressive=True),
        encode(picture(0), keep_rgb=True),
        encode(Image.fromarray(picture(0)).convert("CMYK")),
        simplejpeg.encode_jpeg(picture(0), colorsubsampling="411"),
        encode(picture(0))[:-200],
        encode(picture(0), restart_marker_blocks=1).replace(b"\xff\xd1", b"\xff\xd2"),
        encode(picture(0), restart_marker_blocks=1).replace(b"\xff\xd1", b""),
    ],
    ids=["progressive", "rgb", "cmyk", "4:1:1", "cut short", "wrong marker", "lost marker"],
)
def test_other_kinds_and_damage_are_left_to_libjpeg(data):
    header = read_header(data)
    assert decode_box(data, header.height, header.width, (0, 0, header.height, header.width)) is None
    assert with_interval(data, header, 1) is None


def test_a_file_of_another_size_than_expected_is_left_to_libjpeg():
    assert decode_box(encode(picture(0, 48, 64)), 64, 48, (0, 0, 8, 8)) is None


def test_only_the_tiles_under_the_box_are_decoded():
    data = encode(picture(0, 320, 320), subsampling=0, restart_marker_blocks=2)
    emptied = data[: data.index(b"\xff\xd0") + 2] + data[data.index(b"\xff\xd1") :]
    check_box(emptied, (0, 32, 130, 130), pillow(data))
    assert decode_box(emptied, 320, 320, (0, 31, 130, 130)) is None


@pytest.mark.parametrize("quality", [10, 50, 90])
def test_tiles_add_at_most_about_a_tenth(quality):
    data = encode(picture(0, 240, 376), quality=quality, subsampling=0, optimize=True)
    assert len(add_tiles(data, read_header(data), pillow(data))) <= 1.12 * len(data)


def test_a_rewrite_that_changes_pixels_is_dropped():
    data = encode(picture(0))
    assert add_tiles(data, read_header(data), pillow(data)) is not None
    assert add_tiles(data, read_header(data), pillow(data) ^ 1) is None


def test_progressive_files_get_tiles_through_jpegtran(jpegtran):
    data = encode(picture(0), progressive=True)
    header, whole = read_header(data), pillow(data)
    check_box(add_tiles(data, header, whole, jpegtran), (10, 20, 30, 40), whole)
    assert add_tiles(data, header, whole) is None and add_tiles(data, header, whole, "false") is None


def test_tiles_keep_every_coefficient(jpegtran):
    def recoded(data):
        return subprocess.run([jpegtran, "-copy", "none"], input=data, capture_output=True, check=True).stdout

    data = encode(picture(0, 100, 130), optimize=True, comment="to be dropped")
    tiled = add_tiles(data, read_header(data), pillow(data))
    assert recoded(tiled) == recoded(data) and b"dropped" not in tiled


@pytest.mark.full
def test_fuzzed_files_stay_within_bounds():
    outcomes = dict(line.split(": ") for line in finish(python("-m", "tests.jpeg.fuzz", 6000)).splitlines()[1:])
    assert int(outcomes["refused, libjpeg refuses"]) > 1000 and int(outcomes["decoded, libjpeg decodes"]) > 200


@pytest.mark.full
def test_processors_without_avx2_get_the_same_pixels(tmp_path, monkeypatch):
    for name, value in {"CPU_NAME": "generic", "CPU_FEATURES": "", "CACHE_DIR": tmp_path}.items():
        monkeypatch.setenv(f"NUMBA_{name}", str(value))
    finish(python("-m", "pytest", __file__, "-p", "no:cacheprovider", "-k", "any_tables or every_edge or every_colour"))


@pytest.mark.full
def test_every_real_jpeg(shared):
    random, checked = np.random.default_rng(0), 0
    for path in sorted(shared.rglob("*.[jJ][pP]*[gG]")):
        header, whole = read_header(data := path.read_bytes()), pillow(data)
        if header and not header.progressive:
            (top, bottom), (left, right) = (np.sort(random.integers(0, side, 2)).tolist() for side in whole.shape[:2])
            check_box(add_tiles(data, header, whole), (top, left, bottom + 1, right + 1), whole)
            checked += 1
    assert checked > 1500
