import csv
import io
import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import cgfast
from cgfast.data.decode import FORMATS, decode
from cgfast.errors import BadImageError
from tests.helpers import distance, encode, finish, picture, pillow, python

PIXELS = picture(0, 41, 57)
JPEG = encode(PIXELS, quality=90)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_upright(file_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(pillow(encode(PIXELS, file_format)))
    stored.getexif()[0x0112] = orientation
    assert np.array_equal(decode(encode(PIXELS, file_format, exif=exif)).pixels, ImageOps.exif_transpose(stored))


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(file_format):
    grey = PIXELS[..., 0]
    assert np.array_equal(decode(encode(grey.astype(np.uint16) * 257, file_format)).pixels, np.dstack([grey] * 3))


def test_every_kind_of_transparency_goes_on_white():
    hidden = np.dstack([PIXELS, np.zeros((41, 57), np.uint8)])
    files = [
        encode(hidden, "PNG"),
        encode(hidden, "TGA"),
        encode(hidden[..., 2:], "PNG"),
        encode(Image.new("P", (5, 5), 3), "GIF", transparency=3),
        encode(Image.new("RGB", (5, 5), (9, 8, 7)), "PNG", transparency=(9, 8, 7)),
        encode(np.full((5, 5), 999, np.uint16), "PNG", transparency=999),
    ]
    assert all((decode(data).pixels == 255).all() for data in files)


def test_harmless_flaws_lose_no_image():
    tables = JPEG.index(b"\xff\xdb")
    broken_exif = JPEG[:2] + b"\xff\xe1\x00\x10Exif\0\0garbage!" + JPEG[2:]
    for data in (JPEG[:tables] + b"\0\0junk" + JPEG[tables:], JPEG + b"trailer", broken_exif):
        assert np.array_equal(decode(data).pixels, pillow(JPEG))


def png_claiming(width, height):
    data = encode(PIXELS, "PNG")
    chunk = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n", "not an image"),
        (JPEG[:1000], "damaged"),
        (JPEG[:1000] + b"\xff\xd9", "damaged"),  # Pillow alone would fill the rest with grey
        (encode(PIXELS, "PNG")[:-200], "damaged"),
        (png_claiming(15_000, 15_000), "200 megapixels"),
        (png_claiming(60_000, 60_000), "200 megapixels"),
        (png_claiming(70_000, 1), "65,535"),
        (encode(PIXELS[..., 0].astype(np.float32), "TIFF"), "floating-point"),
        (encode(PIXELS, "TIFF", tiffinfo={254: 1}), "preview"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_a_reason(data, reason):
    with pytest.raises(BadImageError, match=reason):
        decode(data)


@cache
def sound_file(file_format):
    if file_format == "HEIC":
        out = io.BytesIO()
        pillow_heif.from_pillow(Image.fromarray(PIXELS)).save(out)
        return out.getvalue()
    return encode(PIXELS, file_format, **({"compression": "tiff_lzw"} if file_format == "TIFF" else {}))


@pytest.mark.parametrize("file_format", FORMATS[1:])
@given(changes=st.lists(st.tuples(st.integers(-200, 600), st.integers(0, 255)), max_size=4))
def test_damage_gives_an_image_or_a_reason_and_no_noise(file_format, changes, capfd, caplog, recwarn):
    data = bytearray(sound_file(file_format))
    for place, value in changes:
        data[place % len(data)] = value
    try:
        pixels = decode(bytes(data)).pixels
    except BadImageError as error:
        assert changes and str(error)
    else:
        assert pixels.dtype == np.uint8 and pixels.shape[2] == 3
    assert not capfd.readouterr().err and not caplog.records and not recwarn.list


def test_warnings_are_silenced_only_for_the_decoding_thread(recwarn):
    def reserve(size_bytes):
        warnings.warn("from a library", stacklevel=1)
        with ThreadPoolExecutor() as pool:
            pool.submit(warnings.warn, "from another thread").result()

    decode(JPEG, reserve)
    warnings.warn("afterwards", stacklevel=1)
    assert [str(warning.message) for warning in recwarn] == ["from another thread", "afterwards"]


@pytest.mark.parametrize("file_format", FORMATS[1:])
def test_memory_is_asked_for(file_format):
    sizes = []
    assert decode(sound_file(file_format), sizes.append).format == file_format
    assert PIXELS.size <= max(sizes) <= 20 * PIXELS.size


@pytest.mark.parametrize("quality", [10, 50, 75, 92, 100])
def test_jpeg_quality_is_recognised(quality):
    assert decode(encode(PIXELS, quality=quality)).quality == quality


@pytest.mark.full
@pytest.mark.parametrize("file_format", ["beton", "dali"])
def test_every_odd_image_gets_its_outcome(shared, tmp_path, cli, file_format):
    finish(python(shared / "tools/make_odd_images.py", min((shared / "data/photos").iterdir()), tmp_path))
    cli("convert", tmp_path / "images", tmp_path / "out", "--format", file_format)
    data = cgfast.open_dataset(tmp_path / "out")
    cases = list(csv.DictReader((tmp_path / "cases.csv").read_text().splitlines()))
    skipped = {row["path"] for row in csv.DictReader((tmp_path / "out.skipped.csv").read_text().splitlines())}
    assert skipped == {case["name"] for case in cases if case["outcome"] == "reject"}
    assert set(data.paths) == {case["name"] for case in cases if case["outcome"] == "image"}
    for case in (case for case in cases if case["outcome"] == "image"):
        expected = pillow(tmp_path / "expected" / case["expected"])
        assert distance(data.image(data.paths.index(case["name"])), expected) <= int(case["tolerance"]), case
