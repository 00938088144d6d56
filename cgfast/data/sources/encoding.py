"""Turning users' bytes into text. Valid UTF-8 is always UTF-8, and nothing is guessed from statistics."""

import codecs
import logging

from cgfast.errors import CgfastError
from cgfast.log import log

DEFAULT_LEGACY = "windows-1252"

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # it warns of what is raised below


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or DEFAULT_LEGACY)
    except LookupError as error:
        raise CgfastError(f"unknown `encoding` {encoding!r}; use a name such as gbk, shift_jis or cp1251") from error


def note_assumed(what: object, encoding: str) -> None:
    log.warning(
        f"{what} is not UTF-8, and was read as {encoding}; if its names look wrong, convert with `encoding=NAME`"
    )


def to_text(data: bytes, name: object, encoding: str | None) -> str:
    """By its byte order mark; else as UTF-8; else as `encoding`, which is Windows-1252 unless it is given."""
    from bs4.dammit import UnicodeDammit

    legacy = (encoding or DEFAULT_LEGACY).lower()
    is_wide = codecs.lookup(legacy).name.endswith(("-le", "-be"))  # its ASCII is valid UTF-8 too, with NULs between
    found = UnicodeDammit(data, [legacy] if is_wide else [], user_encodings=["utf-8", legacy])
    if not found.detector.markup:  # nothing but a byte order mark, if that
        return ""
    used, text = found.original_encoding or "", found.unicode_markup or ""
    is_legacy = not used.startswith("utf")
    is_guessed = is_legacy and used != found.find_codec(legacy)  # the library's last resort
    if is_guessed or found.contains_replacement_characters or "\0" in text.rstrip("\0"):
        raise CgfastError(f"{name} is not text in UTF-8 or {legacy}; save it as UTF-8, or convert with `encoding=NAME`")
    if is_legacy and not encoding:
        note_assumed(name, "Windows-1252")
    return text.rstrip("\0\x1a")
