"""Which files may be images. Those that cannot be read count too, so that they are reported and not passed over."""

import re

SNIFF_BYTES = 32

_IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|png|webp|tiff?|bmp|gif|avif|p[bgpn]m|jp2|j2k|tga|exr|hdr|hei[cf]|jxl|psd|dng|nef|cr[23]|arw)$",
    re.IGNORECASE,
)
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|GIF8[79]a|....ftypavi[fs]|\0\0\0\x0cjP  ",
    re.DOTALL,
)


def has_image_name(name: str) -> bool:
    return bool(_IMAGE_NAME.search(name))


def starts_like_image(start: bytes) -> bool:
    return bool(_IMAGE_START.match(start))
