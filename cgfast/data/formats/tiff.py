"""TIFF. tifffile gives the samples as they are stored, in any layout, and their meaning is applied here."""

import io
import math
import re
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from cgfast.data.formats import pillow
from cgfast.data.formats.limits import Reserve, admit, check_size
from cgfast.data.formats.recognise import CAMERA_RAW
from cgfast.data.formats.rgb import NO_SCALE, ORIENTATION_TAG, eight_bits, from_levels, on_white, upright, with_alpha
from cgfast.errors import BadImageError

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_MODES = {
    _WHITE_IS_ZERO: "L",
    _BLACK_IS_ZERO: "L",
    _RGB: "RGB",
    _PALETTE: "P",
    _CMYK: "CMYK",
    _YCBCR: "YCbCr",
    _LAB: "LAB",
}
_SENSOR_DATA = (32803, 34892)  # colour filter array, linear raw
_UNCOMPRESSED, _JPEG = 1, 7
_PILLOWS_COMPRESSIONS = (2, 3, 4, 6, 32771, 32809)  # fax, old-style JPEG, ThunderScan
_UNSPECIFIED, _PREMULTIPLIED, _STRAIGHT = 0, 1, 2
_PLANAR = 2
_LOW_BIT_FIRST = 2
_MISSING = "damaged TIFF (some of its pixel data are missing)"
_MAX_PLANES = 64
_FULL_RANGE = (0, 255, 128, 255, 128, 255)


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = _main_page(file)
        check_size(page.imagewidth, page.imagelength)
        if page.compression in _PILLOWS_COMPRESSIONS or (page.compression, page.photometric) == (_JPEG, _LAB):
            image = pillow.open_image(data, reserve, "TIFF")
            image.seek(page.index)
            return pillow.flatten(image)
        _check_supported(page)
        _check_complete(page, len(data))
        sample_bytes = page.nbytes // (page.imagewidth * page.imagelength)
        admit(page.imagewidth, page.imagelength, reserve, bytes_per_pixel=12 + 2 * sample_bytes)
        image = _read_ycbcr(data, page) if _needs_libtiff(page) else _interpret(page, _stored(data, page))
        return on_white(upright(image, _orientation(page)))


def _main_page(file: "TiffFile") -> "TiffPage":
    """The first page that is not a preview. Most camera raw files are TIFFs too, with a preview in front."""
    import tifffile

    if not file.pages:
        raise BadImageError("damaged TIFF (its list of pages is missing)")
    first = file.pages.first
    nested = list(first.pages or ())
    if first.is_dng or any(getattr(page, "photometric", None) in _SENSOR_DATA for page in (first, *nested)):
        raise BadImageError(CAMERA_RAW.reason)
    for page in file.pages:
        if isinstance(page, tifffile.TiffPage) and not page.is_reduced:
            if page.photometric in _SENSOR_DATA:
                break
            return page
    raise BadImageError("a camera raw file or other TIFF that starts with a preview; develop it to TIFF or PNG")


def _check_supported(page: "TiffPage") -> None:
    import tifffile

    if page.dtype is None or page.dtype.kind not in "bui":
        raise BadImageError(NO_SCALE)
    if page.photometric not in _MODES:
        oddity = f"colour space {getattr(page.photometric, 'name', page.photometric)}"
    elif page.compression not in tifffile.TIFF.DECOMPRESSORS:
        oddity = f"compression {getattr(page.compression, 'name', page.compression)}"
    elif _photometric(page) == _BLACK_IS_ZERO and page.samplesperpixel > 2 and not any(page.extrasamples):
        oddity = f"{page.samplesperpixel} channels that are marked as grey"
    elif page.samplesperpixel * page.imagedepth > _MAX_PLANES:
        oddity = f"more than {_MAX_PLANES} channels"
    else:
        return
    raise BadImageError(f"a TIFF with {oddity} is not supported; save it as an RGB TIFF with LZW, or as PNG")


def _check_complete(page: "TiffPage", file_bytes: int) -> None:
    """The libraries would fill a missing strip or tile with black, and the rest of a cut JPEG with grey."""
    if page.is_tiled:
        check_size(page.tilewidth, page.tilelength * page.tiledepth)
    if page.is_contiguous and not page.is_subsampled:  # read in one piece, which fails if any is missing
        return
    needed = math.prod(page.chunked)
    if page.planarconfig == _PLANAR and not any(page.extrasamples):  # planes that are not used may be left empty
        needed -= needed // page.samplesperpixel * len(page.extrasamples)
    pieces = zip(page.dataoffsets[:needed], page.databytecounts, strict=False)
    if sum(0 < offset < offset + size <= file_bytes for offset, size in pieces) < needed:
        raise BadImageError(_MISSING)


def _orientation(page: "TiffPage") -> int:
    if ORIENTATION_TAG in page.tags:
        return page.tags.valueof(ORIENTATION_TAG)
    xmp = page.tags.valueof("XMP")
    match = re.search(rb'tiff:Orientation(?:="|>)(\d)', xmp) if isinstance(xmp, bytes) else None
    return int(match[1]) if match else 1


def _needs_libtiff(page: "TiffPage") -> bool:
    """Only libtiff undoes chroma subsampling and a video range. It rounds otherwise than Pillow's conversion."""
    if page.photometric != _YCBCR or page.compression == _JPEG or (page.samplesperpixel, page.bitspersample) != (3, 8):
        return False
    terms = page.tags.valueof("ReferenceBlackWhite", ())
    levels = tuple(above / below for above, below in zip(terms[::2], terms[1::2], strict=True))
    return page.compression != _UNCOMPRESSED or page.is_subsampled or levels not in ((), _FULL_RANGE)


def _read_ycbcr(data: bytes, page: "TiffPage") -> Image.Image:
    import imagecodecs

    image = from_levels(imagecodecs.tiff_decode(data, index=page.index, asrgb=True)[..., :3], "RGB")
    # libtiff mirrors for an orientation but never transposes. Mirroring again gives the rows as they are stored.
    return upright(image, (page.tags.valueof(ORIENTATION_TAG, 1) - 1) % 4 + 1)


def _stored(data: bytes, page: "TiffPage") -> np.ndarray:
    """Planes x H x W x samples, where the first or the last is 1."""
    import tifffile

    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    if not page.is_contiguous and page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:
        _check_not_padded(data, page, stored)
    return stored


def _check_not_padded(data: bytes, page: "TiffPage", stored: np.ndarray) -> None:
    """tifffile pads a strip or tile that is too short. Those that end like padding are unpacked to see their length."""
    import imagecodecs
    import tifffile

    _, height, width, channels = stored.shape
    tall, wide = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    bottoms = np.arange(tall, height + tall, tall).clip(max=height)
    rights = np.arange(wide, width + wide, wide).clip(max=width)
    bits = page.bitspersample * channels if isinstance(page.bitspersample, int) else sum(page.bitspersample)
    unpack = tifffile.TIFF.DECOMPRESSORS[page.compression]
    last_samples = stored[:, bottoms[:, None] - 1, rights - 1, -1]
    for plane, down, across in np.argwhere(last_samples == page.nodata).tolist():
        number = (plane * page.imagedepth * len(bottoms) + down) * len(rights) + across
        if number >= len(page.dataoffsets) or not page.databytecounts[number]:  # of a plane that is not used
            continue
        start = page.dataoffsets[number]
        packed = data[start : start + page.databytecounts[number]]
        in_order = imagecodecs.bitorder_decode(packed) if page.fillorder == _LOW_BIT_FIRST else packed
        rows, columns = bottoms[down] - down * tall, rights[across] - across * wide
        if len(unpack(in_order, out=tall * wide * channels * stored.itemsize)) < rows * math.ceil(columns * bits / 8):
            raise BadImageError(_MISSING)


def _interpret(page: "TiffPage", stored: np.ndarray) -> Image.Image:
    samples = np.moveaxis(stored[..., 0], 0, 2) if len(stored) > 1 else stored[0]
    if samples.dtype == np.int8:  # viewers take these for plain bytes
        samples = samples.view(np.uint8)
    # tifffile has scaled channels of unequal depths, such as 5-6-5, to 8 bits.
    depth = min(16, page.bitspersample) if isinstance(page.bitspersample, int) else 8
    photometric = _photometric(page)
    mode = _MODES[photometric]
    channels = Image.getmodebands(mode)
    if mode == "P":
        levels, mode = _palette(page)[samples[..., 0].astype(np.uint16)], "RGB"
    else:
        levels = eight_bits(samples[..., 0] if channels == 1 else samples[..., :channels], depth)
    if photometric == _WHITE_IS_ZERO:
        levels = 255 - levels

    extras = (page.extrasamples or (_STRAIGHT,))[: samples.shape[2] - channels]
    place = next((place for place, meaning in enumerate(extras) if meaning != _UNSPECIFIED), None)
    if place is None:
        return from_levels(levels, mode)
    premultiplied = extras[place] == _PREMULTIPLIED
    if premultiplied and photometric in (_WHITE_IS_ZERO, _CMYK):  # ink that is scaled by alpha is on white already
        return from_levels(levels, mode)
    alpha = eight_bits(samples[..., channels + place, None], depth)[..., 0]
    return with_alpha(from_levels(levels, mode), alpha, premultiplied)


def _photometric(page: "TiffPage") -> int:
    """The colour space of the samples that tifffile gives."""
    if page.photometric == _YCBCR and page.samplesperpixel < 3:
        return _BLACK_IS_ZERO
    if page.photometric == _YCBCR and page.compression == _JPEG and page.planarconfig != _PLANAR:
        return _RGB
    if "PhotometricInterpretation" not in page.tags and page.samplesperpixel >= 3:
        return _RGB
    return page.photometric


def _palette(page: "TiffPage") -> np.ndarray:
    colours = np.transpose(page.tags.valueof("ColorMap"))
    # The format asks for 16 bits a colour, but some writers store 8.
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
