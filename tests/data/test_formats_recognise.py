import numpy as np
import pytest
from PIL import Image

from cgfast.data.decode import decode
from cgfast.data.formats.recognise import SNIFF_BYTES, has_image_name, starts_like_image
from cgfast.errors import BadImageError
from tests.helpers import encode, picture

PIXELS = picture(0, 32, 32)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000"])
def test_content_outranks_the_name(file_format):
    data = encode(PIXELS, file_format)
    assert starts_like_image(data[:SNIFF_BYTES])
    assert decode(data, name="render.exr").format == file_format


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        *((encode(PIXELS, name), f"{name}.*convert") for name in ("DDS", "ICO", "QOI", "PCX", "SGI")),
        (encode(PIXELS, "EPS"), "EPS.*render"),
        (encode(Image.fromarray(np.ones((4, 4), np.float32)), "PPM"), "PFM.*tone-map"),
        (b"v/1\x01\x02\0\0\0", "OpenEXR.*tone-map"),
        (b"#?RADIANCE\n", "Radiance.*tone-map"),
        (b"\xff\x0a\xfa\x1f", "JPEG XL.*djxl"),
        (b"8BPS\0\x01", "PSD.*export"),
        (bytes(128) + b"DICM", "DICOM.*export"),
        (b'<?xml version="1.0"?>\n<!-- a logo -->\n<svg width="9">', "SVG.*render"),
        (b"IIU\0\x18\0\0\0", "camera raw.*develop"),
        (b"\0\0\0\x18ftypcrx \0\0\0\x01", "camera raw.*develop"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS.*git lfs pull"),
        (b"/annex/objects/SHA256E-s9--0a.jpg\n", "git annex get"),
        (b"../../.git/annex/objects/Xx/Yy/SHA256E-s9--0a.jpg", "git annex get"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_counted_and_named_by_content(data, reason):
    assert starts_like_image(data[:SNIFF_BYTES])
    with pytest.raises(BadImageError, match=reason):
        decode(data, name="photo.jpg")


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("card/A.RW2", b"?", "camera raw"),
        ("a.3fr", b"?", "camera raw"),
        ("a.exr", b"?", "OpenEXR"),
        ("a.kra", b"PK\x03\x04", "Krita"),
        ("a.svg", b"<?xml?><!--" + b" " * 999 + b"--><svg/>", "SVG"),
        ("a.exr", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("a.jpg", b"\n<!DOCTYPE html>\n<html>", "HTML.*download"),
        ("a.png", b'{"error": 403}', "JSON.*download"),
        ("A.HIF", b"?", "not an image in a supported format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_name_gets_a_file_listed_with_a_reason(name, data, reason):
    assert has_image_name(name)
    with pytest.raises(BadImageError, match=reason):
        decode(data, name=name)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("index.html", b"<!doctype html><svg>"),
        ("a.jpg.json", b'{"width": 5}'),
        ("a.xml", b"<?xml version='1.0'?><annotation>"),
        ("a.png/notes", b"BMW photos, P3 colour"),
        ("raw", b"P1 is the first folder"),
        ("clip.mp4", b"\0\0\0\x18ftypisom"),
    ],
)
def test_other_files_are_of_no_concern(name, start):
    assert not has_image_name(name) and not starts_like_image(start)
