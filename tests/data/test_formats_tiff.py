import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from cgfast.data.decode import decode, to_rgb
from cgfast.errors import BadImageError
from tests.helpers import distance, encode, picture, pillow

PIXELS = picture(0, 37, 50)
GREY = PIXELS[..., 0]


def tiff(samples, photometric="rgb", planar=False, **options):
    if samples.ndim == 3 and samples.shape[2] > 1:
        options["planarconfig"] = "separate" if planar else "contig"
        samples = np.moveaxis(samples, 2, 0) if planar else samples
    elif samples.ndim == 3:
        samples = samples[..., 0]
    out = io.BytesIO()
    tifffile.imwrite(out, samples, photometric=photometric, metadata=None, **options)
    return out.getvalue()


def retagged(data, **tags):
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as opened:
        for name, value in tags.items():
            opened.pages.first.tags[name].overwrite(value)
    return file.getvalue()


def one_strip(body, tags):
    """For what tifffile does not write. Every tag is one short."""
    tags = sorted(({256: 50, 257: 37, 273: 8, 278: 37, 279: len(body)} | tags).items())
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + struct.pack("<H", len(tags)) + entries + bytes(4)


@settings(max_examples=120)
@given(
    photometric=st.sampled_from(["minisblack", "miniswhite", "rgb", "separated"]),
    extras=st.sampled_from([(), (0,), (1,), (2,), (0, 2), (1, 0), (0, 0)]),
    depth=st.sampled_from([8, 16]),
    layout=st.fixed_dictionaries(
        {
            "planar": st.booleans(),
            "bigtiff": st.booleans(),
            "byteorder": st.sampled_from("<>"),
            "compression": st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
            "tile": st.sampled_from([None, (16, 32)]),
            "rowsperstrip": st.sampled_from([None, 5]),
        }
    ),
)
@example(photometric="minisblack", extras=(0, 0), depth=8, layout={})
def test_every_layout_gives_the_picture(photometric, extras, depth, layout):
    channels = {"rgb": 3, "separated": 4}.get(photometric, 1)
    samples = np.random.default_rng(0).random((21, 35, channels + len(extras)))
    colour = samples[..., :channels]
    place = channels + np.argmax(extras) if any(extras) else None
    alpha = samples[..., place, None] if place else 1
    if photometric == "separated":
        light = (1 - colour[..., :3]) * (1 - colour[..., 3:])
    else:
        light = 1 - colour if photometric == "miniswhite" else colour.copy()
    if 1 in extras and photometric == "separated":
        light, alpha = (1 - colour[..., :3] * alpha) * (1 - colour[..., 3:] * alpha), 1
    if 1 in extras:
        colour *= samples[..., place, None]
    expected = np.broadcast_to(np.rint(255 * (light * alpha + 1 - alpha)), (21, 35, 3))
    stored = np.rint(samples * (2**depth - 1)).astype(f"u{depth // 8}")
    data = tiff(stored, photometric, extrasamples=extras, **layout)
    if (photometric, extras) == ("minisblack", (0, 0)):  # it may as well be RGB with a wrong tag
        with pytest.raises(BadImageError, match="3 channels that are marked as grey"):
            decode(data)
    else:
        assert distance(decode(data).pixels, expected) <= (3 if 1 in extras else 2)


@pytest.mark.parametrize("planar", [False, True])
def test_sixteen_bit_colour_keeps_its_top_byte(planar):
    samples = np.random.default_rng(0).integers(0, 2**16, (9, 7, 3), np.uint16)
    assert np.array_equal(decode(tiff(samples, planar=planar, compression="lzw", predictor=True)).pixels, samples >> 8)


@pytest.mark.parametrize(("photometric", "channels"), [(0, 1), (1, 1), (2, 3)])
@pytest.mark.parametrize("depth", [1, 2, 4, 10, 12, 14])
def test_packed_samples_span_the_whole_range(depth, photometric, channels):
    samples = np.random.default_rng(0).integers(0, 2**depth, (37, 50, channels))
    bits = samples[..., None] >> np.arange(depth)[::-1] & 1
    data = one_strip(np.packbits(bits.reshape(37, -1), axis=1).tobytes(), {258: depth, 262: photometric, 277: channels})
    levels = np.broadcast_to(np.rint(255 * samples / (2**depth - 1)), PIXELS.shape)
    assert distance(decode(data).pixels, levels if photometric else 255 - levels) <= (channels == 3 and depth > 8)


@pytest.mark.parametrize(("index_type", "scale"), [(np.uint8, 257), (np.uint8, 1), (np.uint16, 257)])
def test_palettes(index_type, scale):
    colours = np.random.default_rng(0).integers(0, 256, (np.iinfo(index_type).max + 1, 3), np.uint16)
    data = tiff(GREY.astype(index_type), "palette", colormap=colours.T * scale)
    assert np.array_equal(decode(data).pixels, colours[GREY])


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, compression) for mode in ("1", "L", "P", "RGB", "CMYK", "LAB") for compression in ("raw", "tiff_lzw")),
        *((mode, "jpeg") for mode in ("L", "RGB", "CMYK", "YCbCr")),
        ("YCbCr", "tiff_lzw"),
        ("1", "group3"),
        ("1", "group4"),
    ],
)
def test_files_from_libtiff_get_its_pixels(mode, compression):
    data = encode(Image.fromarray(PIXELS).convert(mode), "TIFF", compression=compression)
    assert np.array_equal(decode(data).pixels, pillow(data))


@pytest.mark.parametrize("tile", [None, (16, 16)])
def test_subsampled_jpeg(tile):
    data = tiff(PIXELS, compression="jpeg", tile=tile)
    assert np.array_equal(decode(data).pixels, pillow(data))


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_is_converted_and_turned_once(orientation, compression, planar):
    image = Image.fromarray(PIXELS)
    turn = [(274, "H", 1, orientation)]
    data = tiff(np.array(image.convert("YCbCr")), "ycbcr", planar, compression=compression, extratags=turn)
    image.getexif()[274] = orientation
    assert distance(decode(data).pixels, np.array(ImageOps.exif_transpose(image))) <= 3


def test_subsampled_ycbcr():
    luma = GREY[:36]
    blocks = luma.reshape(18, 2, 25, 2).transpose(0, 2, 1, 3).reshape(-1, 4)
    body = np.pad(blocks, ((0, 0), (0, 2)), constant_values=128).tobytes()
    data = one_strip(body, {257: 36, 258: 8, 262: 6, 277: 3})  # 2 x 2 is the default
    assert np.array_equal(decode(data).pixels, np.dstack([luma] * 3))


@pytest.mark.parametrize("preview_first", [False, True])
def test_the_first_full_page_is_taken(preview_first):
    out = io.BytesIO()
    with tifffile.TiffWriter(out) as writer:
        if preview_first:
            writer.write(PIXELS[::4, ::4], subfiletype=1)
        writer.write(PIXELS)
        writer.write(255 - PIXELS)
    assert np.array_equal(decode(out.getvalue()).pixels, PIXELS)


def test_raw_files_do_not_pass_as_their_thumbnails():
    nested = io.BytesIO()
    with tifffile.TiffWriter(nested) as writer:
        writer.write(PIXELS, subifds=1)
        writer.write(GREY, photometric="cfa")
    plain = tiff(PIXELS)
    for data, name in [
        (nested.getvalue(), "a.tif"),
        (tiff(GREY, "cfa"), "a.tif"),
        (tiff(PIXELS, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "a.tif"),
        (plain[:8] + b"CR\x02\0" + plain[12:], ""),
        (plain, "a.NEF"),
    ]:
        with pytest.raises(BadImageError, match=r"camera raw.*develop"):
            decode(data, name=name)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "jpeg"])
def test_missing_data_are_refused(compression):
    data = tiff(PIXELS, compression=compression, rowsperstrip=16)
    for damaged in (data[:-100], retagged(data, ImageLength=90)):
        with pytest.raises(BadImageError, match="damaged TIFF"):
            decode(damaged)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (tiff(PIXELS.astype(np.float16)), "floating-point"),
        (tiff(GREY.astype(np.int16) - 128, "minisblack"), "signed"),
        (tiff(GREY.astype(np.int32), "minisblack"), "32-bit"),
        (retagged(tiff(PIXELS), PhotometricInterpretation=1), "marked as grey"),
        (tiff(GREY.astype(np.uint32) << 24, "minisblack"), "32-bit"),
        (retagged(tiff(PIXELS), PhotometricInterpretation=32845), "colour space LOGLUV"),
        (retagged(tiff(PIXELS), Compression=34661), "compression JBIG"),
        (retagged(tiff(PIXELS), ImageWidth=20_000, ImageLength=20_000), "200 megapixels"),
        (one_strip(imagecodecs.lzw_encode(GREY[:20].tobytes()), {258: 8, 259: 5, 262: 1}), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_say_why(data, reason):
    with pytest.raises(BadImageError, match=reason):
        decode(data)


@pytest.mark.parametrize("loaded", [False, True])
def test_white_is_zero_holds_for_a_pillow_image(loaded):
    image = Image.open(io.BytesIO(tiff(257 * GREY.astype(np.uint16), "miniswhite")))
    if loaded:
        image.load()
    assert np.array_equal(to_rgb(image), np.dstack([255 - GREY] * 3))


def test_lab_with_jpeg_compression():
    data = encode(Image.fromarray(PIXELS).convert("LAB"), "TIFF", compression="jpeg")
    assert np.abs(decode(data).pixels.astype(int) - PIXELS).mean() < 12


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 8}, {"rowsperstrip": 8, "planar": True}, {"tile": (16, 16)}])
def test_black_is_told_from_a_piece_that_is_too_short(compression, layout):
    pixels = PIXELS * (np.arange(PIXELS.shape[1]) < 30)[:, None]
    data = tiff(pixels, compression=compression, **layout)
    assert np.array_equal(decode(data).pixels, pixels)
    counts = tifffile.TiffFile(io.BytesIO(data)).pages.first.databytecounts
    shorter = {"TileByteCounts" if "tile" in layout else "StripByteCounts": (counts[0] // 2, *counts[1:])}
    with pytest.raises(BadImageError, match="damaged"):
        decode(retagged(data, **shorter))
