"""Images a second and time left of a long piece of work."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from datetime import timedelta
from typing import Self

from cgfast.log import log

LOG_INTERVAL_S = 10
DRAW_INTERVAL_S = 0.1
IMAGES, MEGABYTES = ("img", 1), ("MB", 10**6)
"""The unit of a rate, and how many of the things counted make one."""

Draw = Callable[[float, str], None]
"""Shows the share that is done, and a status."""

progress_bars: ContextVar[Callable[[str], AbstractContextManager[Draw]] | None] = ContextVar("bars", default=None)
"""What opens a bar with a title. Without one, progress is a line of the log now and then."""


class Progress:
    def __init__(
        self, title: str, total: int, done: int = 0, show: bool = True, unit: tuple[str, int] = IMAGES
    ) -> None:
        self._unit, self._unit_size = unit
        self._title, self._total, self._first, self._done, self._show = title, total, done, done, show
        self._start = self._shown = time.monotonic()
        self._draw: Draw | None = None
        self._open_bar = ExitStack()
        self.detail = ""

    def __enter__(self) -> Self:
        if self._show and (open_bar := progress_bars.get()):
            self._draw = self._open_bar.enter_context(open_bar(self._title))
        return self

    def __exit__(self, *_: object) -> None:
        self._open_bar.close()

    def advance(self, images: int = 1) -> None:
        self._done += images
        now = time.monotonic()
        if not self._show or now - self._shown < (DRAW_INTERVAL_S if self._draw else LOG_INTERVAL_S):
            return
        self._shown = now
        rate = max(1, self._done - self._first) / (now - self._start)
        left = timedelta(seconds=round((self._total - self._done) / rate))
        share = self._done / self._total
        status = f"{share:4.0%}  {rate / self._unit_size:,.0f} {self._unit}/s  {left} left  {self.detail}".rstrip()
        if self._draw:
            self._draw(share, status)
        else:
            log.info(f"{self._title}: {status}")
