"""What a person at a terminal sees. Only results go to standard output."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cgfast.cli.commands import as_flags
from cgfast.log import log
from cgfast.progress import Draw, progress_bars
from cgfast.text import printable, table


def show(result: str) -> None:
    print(printable(result))


def show_table(rows: Sequence[Sequence[object]]) -> None:
    """The first row is the header."""
    print(table(rows[0], rows[1:]))


def is_first_rank() -> bool:
    """Under torchrun every process has the results, and one prints them."""
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK") == "0"


def show_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def note(message: str) -> None:
    print(printable(as_flags(message)), file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def _bar(title: str) -> Iterator[Draw]:
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(20),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, status: bar.update(task, completed=share, description=status)


@contextmanager
def showing_the_log() -> Iterator[None]:
    """Print the library's log, with progress as a bar where standard error is a terminal."""
    handler, level, propagates = _Notes(), log.level, log.propagate
    bars = progress_bars.set(_bar if sys.stderr.isatty() else None)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # some libraries give the root logger a handler
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates
        progress_bars.reset(bars)
