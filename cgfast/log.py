"""The library's one logger, "cgfast". It prints nothing itself: warnings reach standard error by logging's defaults."""

import logging

from cgfast.text import printable


def _keep_as_text(record: logging.LogRecord) -> bool:
    """Messages hold users' file and class names, and most handlers write to a terminal."""
    record.msg, record.args = printable(record.getMessage()), None
    return True


log = logging.getLogger("cgfast")
log.addFilter(_keep_as_text)
