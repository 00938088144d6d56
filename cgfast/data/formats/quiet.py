"""Silencing what the libraries say about odd files, on the decoding thread only.

`warnings.catch_warnings` and a logger's level act on every thread, so they would hide the user's own messages too.
"""

import logging
import warnings
from contextvars import ContextVar

_decoding = ContextVar("decoding", default=False)


class _MatchesWhileDecoding(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _decoding.get()


class DecodingWarning(Warning, metaclass=_MatchesWhileDecoding):
    """In a warnings filter, stands for any warning that is raised within `Quiet`."""


for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addFilter(lambda record: not _decoding.get())


class Quiet:
    """A context manager. It is a class because a generator's overhead shows on small JPEGs."""

    def __enter__(self) -> None:
        # The first filter that matches decides, and others may have been put in front since the last call.
        if not warnings.filters or warnings.filters[0][2] is not DecodingWarning:
            warnings.simplefilter("ignore", DecodingWarning)
        self._token = _decoding.set(True)

    def __exit__(self, *exception: object) -> None:
        _decoding.reset(self._token)
