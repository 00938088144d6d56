"""Messages, tables and progress for people. Only results go to standard output."""

import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Self

from cgfast.text import printable

LOG_INTERVAL_S = 10


def show(result: str) -> None:
    print(printable(result))


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds / 3600:,.2f} hours ({timedelta(seconds=round(seconds))})"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns that never wrap or cut a name, so they survive a pipe."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells
    )


class Progress:
    """Images a second and time left: a bar on a terminal, and a plain line now and then in a log."""

    def __init__(self, title: str, total: int, done: int = 0, show: bool = True) -> None:
        self._title, self._total, self._first, self._done, self._show = title, total, done, done, show
        self._start = self._logged = time.monotonic()
        self._bar = None
        self.detail = ""
        if show and sys.stderr.isatty():
            from rich import console, progress

            columns = [progress.TextColumn(f"{{task.fields[{name}]}}", markup=False) for name in ("title", "status")]
            self._bar = progress.Progress(
                columns[0],
                progress.BarColumn(20),
                columns[1],
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
                refresh_per_second=4,
            )
            self._task = self._bar.add_task("", total=total, completed=done, title=title, status="")

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, images: int = 1) -> None:
        self._done += images
        now = time.monotonic()
        if not self._show or now - self._logged < (0.1 if self._bar else LOG_INTERVAL_S):
            return
        self._logged = now
        rate = max(1, self._done - self._first) / (now - self._start)
        left = timedelta(seconds=round((self._total - self._done) / rate))
        status = f"{self._done / self._total:4.0%}  {rate:,.0f} img/s  {left} left  {self.detail}".rstrip()
        if self._bar:
            self._bar.update(self._task, completed=self._done, status=status)
        else:
            note(f"{self._title}: {status}")
