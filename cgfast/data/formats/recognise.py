"""Which files may be images, and what they are.

Those that cannot be read count too, so that they are reported and not passed over.
"""

import re
from typing import NamedTuple

from cgfast.data.formats.tga import is_tga

SNIFF_BYTES = 256


class FileType(NamedTuple):
    name: str
    suffixes: str
    signature: bytes
    """A pattern for the start of the file; empty if there is none to go by."""
    reason: str = ""
    """Why it is refused, and what to do; empty if it is read."""


def _unread(name: str, suffixes: str, signature: bytes = b"", advice: str = "convert it to PNG or TIFF") -> FileType:
    return FileType(name, suffixes, signature, f"{name} is not an image format that cgfast reads; {advice}")


def _stand_in(name: str, signature: bytes, advice: str) -> FileType:
    return FileType(name, "", signature, f"not an image but {name}; {advice}")


_TONE_MAP = "tone-map it to an 8- or 16-bit PNG or TIFF"
_EXPORT = "export it as PNG or TIFF"
_DOWNLOAD = "download the image again"
_PROLOGUE = rb"(\xef\xbb\xbf)?\s*(<(\?|!--)[^>]*>\s*)*"  # a byte order mark, an XML declaration, comments

CAMERA_RAW = _unread(
    "camera raw",
    "3fr ari arq arw bay cap cr2 cr3 crw cs1 dcr dcs dng drf eip erf fff gpr iiq k25 kc2 kdc mdc mef mos mrw nef nrw "
    "orf ori pef ptx pxn qtk raf raw rdc rw2 rwl rwz sr2 srf srw sti x3f",
    rb"II\*\0....(CR\x02|IIII)|MM\0\*....MMMM|....ftypcrx |II....HEAPCCDR|FUJIFILMCCD-RAW|IIR[OS]\x08\0|MMOR\0\0"
    rb"|IIU\0|\0MRM|FOVb|ARRI\x12\x34",
    "develop it to TIFF or PNG, with darktable or RawTherapee for example",
)
# The first signature that matches decides.
_IMAGES = (
    FileType("JPEG", "jpg jpeg jpe jfif jfi jif pjpeg pjp mpo jps", rb"\xff\xd8\xff"),
    _unread(
        "Apple's CgBI variant of PNG", "", rb"\x89PNG.{8}CgBI", "restore it with pngcrush -revert-iphone-optimizations"
    ),
    FileType("PNG", "png apng", rb"\x89PNG"),
    FileType("WEBP", "webp", rb"RIFF....WEBP"),
    CAMERA_RAW,
    FileType("TIFF", "tif tiff btf tf8", rb"II[*+]\0|MM\0[*+]"),
    FileType("BMP", "bmp dib", rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    FileType("GIF", "gif", rb"GIF8[79]a"),
    FileType("AVIF", "avif avifs", rb"....ftyp(avi[fs]|m[is]f1(....){1,8}?avi[fs])"),
    FileType("HEIC", "heic heif hif heics heifs", rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f[12])"),
    FileType("PPM", "pbm pgm ppm pnm", rb"P[1-6]\s+(#|\d+\s+[\d#])"),
    FileType("JPEG2000", "jp2 j2k j2c jpc jpf jpx jph jhc", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    FileType("TGA", "tga targa tpic icb vda", b""),
    _unread("OpenEXR", "exr sxr", rb"\x76\x2f\x31\x01", _TONE_MAP),
    _unread("Radiance HDR", "hdr rgbe xyze", rb"#\?(RADIANCE|RGBE)", _TONE_MAP),
    _unread("floating-point PFM", "pfm phm", rb"P[FfHh]\s+\d+\s+\d", _TONE_MAP),
    _unread("JPEG XL", "jxl", rb"\xff\x0a|\0\0\0\x0cJXL ", "convert it to PNG with djxl"),
    _unread("JPEG XR", "jxr wdp hdp", rb"II\xbc[\0\x01]"),
    _unread("JPEG-LS", "jls"),
    _unread("Photoshop PSD", "psd psb", rb"8BPS\0", _EXPORT),
    _unread("GIMP XCF", "xcf", rb"gimp xcf", _EXPORT),
    _unread("Krita or OpenRaster", "kra ora", b"", _EXPORT),
    _unread("SVG", "svg svgz", _PROLOGUE + rb"<(!DOCTYPE )?svg\b", "render it to PNG"),
    _unread("PostScript (EPS)", "eps", rb"%!PS-Adobe-\S+ EPSF|\xc5\xd0\xd3\xc6", "render it to PNG"),
    _unread("Windows metafile (WMF, EMF)", "wmf emf", rb"\xd7\xcd\xc6\x9a|\x01\0\0\0.{36} EMF", "render it to PNG"),
    _unread("DICOM", "dcm dicom", rb".{128}DICM", _EXPORT),
    _unread("FITS", "fits fts", rb"SIMPLE  =", _TONE_MAP),
    _unread("DDS", "dds", rb"DDS \x7c\0"),
    _unread("KTX", "ktx ktx2", rb"\xabKTX "),
    _unread("ICO", "ico cur", rb"\0\0\x01\0[^\0]\0...[\0\xff][\0\x01]\0"),
    _unread("ICNS", "icns", rb"icns\0"),
    _unread("QOI", "qoi", rb"qoif"),
    _unread("PAM", "pam", rb"P7\n"),
    _unread("PCX", "pcx dcx", rb"\x0a[\0\x02-\x05]\x01[\x01\x02\x04\x08]"),
    _unread("DPX or Cineon", "dpx cin", rb"SDPX\0|XPDS.{3}\0|\x80\x2a\x5f\xd7"),
    _unread("SGI", "sgi rgb rgba bw", rb"\x01\xda[\0\x01][\x01\x02]"),
    _unread("Sun raster", "ras", rb"\x59\xa6\x6a\x95"),
    _unread("IFF", "iff ilbm lbm", rb"FOR[M4]....(ILBM|CIMG)"),
    _unread("PIC or PICT", "pic pict pct", rb"\x53\x80\xf6\x34"),
    _unread("XPM or XBM", "xpm xbm", rb"/\* XPM \*/"),
    _unread("BPG", "bpg", rb"BPG\xfb"),
    _unread("FLIF", "flif", rb"FLIF[1-d][012]"),
    _unread("MNG or JNG", "mng jng", rb"\x8aMNG|\x8bJNG"),
    _stand_in("a Git LFS pointer", rb"version https://(git-lfs|hawser)\.", "fetch the file with git lfs pull"),
    _stand_in(
        "a git-annex pointer", rb"(/|(\.\./)*\.git/)annex/objects/", "fetch the file with git annex get or datalad get"
    ),
)
# No image themselves, but found under the name of one.
_IMPOSTORS = (
    _stand_in("an HTML page", _PROLOGUE + rb"<(?i:!doctype html|html|head|body|title)", _DOWNLOAD),
    _stand_in("a PDF document", rb"%PDF-", "extract its images with pdfimages"),
    _stand_in(
        "a video",
        rb"....ftyp(isom|iso\d|mp4\d|qt  |M4V |3gp)|\x1a\x45\xdf\xa3|RIFF....AVI ",
        "extract frames with ffmpeg",
    ),
)
# Formats such as Krita's and SVG are built on these, so a file's name says more.
_WRAPPERS = (
    _stand_in("XML or JSON text, perhaps a server's error message", rb"\s*(<\?xml|<Error>|\{\s*\")", _DOWNLOAD),
    _stand_in("a zip or gzip archive", rb"PK\x03\x04|\x1f\x8b\x08", "unpack it"),
)

_BY_SUFFIX = {suffix: file_type for file_type in _IMAGES for suffix in file_type.suffixes.split()}
_SIGNED = [file_type for file_type in (*_IMAGES, *_IMPOSTORS, *_WRAPPERS) if file_type.signature]
_SIGNATURES = re.compile(
    b"|".join(b"(?P<type%d>%b)" % (number, file_type.signature) for number, file_type in enumerate(_SIGNED)), re.DOTALL
)


def _by_name(name: str) -> FileType | None:
    _, dot, suffix = name.rpartition(".")
    return _BY_SUFFIX.get(suffix.lower()) if dot else None


def _by_content(data: bytes) -> FileType | None:
    match = _SIGNATURES.match(data, 0, SNIFF_BYTES)
    return _SIGNED[int(str(match.lastgroup).removeprefix("type"))] if match else None


def identify(data: bytes, name: str) -> FileType | None:
    """What the file is. Its content decides; its name counts only where the content leaves doubt."""
    found, named = _by_content(data), _by_name(name)
    if found is None and is_tga(data):
        return _BY_SUFFIX["tga"]
    if named is CAMERA_RAW and found is _BY_SUFFIX["tif"]:
        return named
    if named and named.reason and (found is None or found in _WRAPPERS):
        return named
    return found


def has_image_name(name: str) -> bool:
    return _by_name(name) is not None


def has_readable_name(name: str) -> bool:
    file_type = _by_name(name)
    return file_type is not None and not file_type.reason


def starts_like_image(start: bytes) -> bool:
    return _by_content(start) in _IMAGES
