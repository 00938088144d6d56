"""Silencing what the libraries say about odd files, on the decoding thread only.

`warnings.catch_warnings` and a logger's level act on every thread, so they would hide the user's own messages too.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_decoding = ContextVar("decoding", default=False)


class _MatchesWhileDecoding(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _decoding.get()


class DecodingWarning(Warning, metaclass=_MatchesWhileDecoding):
    """In a warnings filter, stands for any warning that is raised within `quietly`."""


for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addFilter(lambda record: not _decoding.get())


@contextmanager
def quietly() -> Iterator[None]:
    # The first filter that matches decides, and others may have been put in front since the last call.
    if not warnings.filters or warnings.filters[0][2] is not DecodingWarning:
        warnings.simplefilter("ignore", DecodingWarning)
    token = _decoding.set(True)
    try:
        yield
    finally:
        _decoding.reset(token)
