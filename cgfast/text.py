"""Keeping users' file and class names plain text in terminals and spreadsheets."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import timedelta

# Controls, line separators, changes of direction, and bytes of a file name that are not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA_STARTS = tuple("=+-@")
_GUARDED = tuple(f"'{start}" for start in _FORMULA_STARTS)


def printable(value: object) -> str:
    """Spell out control characters, which could move the cursor or recolour a terminal."""
    return _UNSAFE.sub(lambda found: repr(found[0])[1:-1], str(value))


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no cell runs as a formula: spreadsheets show a cell that starts with ' as text."""
    out = io.StringIO()
    csv.writer(out).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
        for row in ([printable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    )
    return out.getvalue()


def without_formula_guard(cell: str) -> str:
    """A cell as it was before `csv_text` wrote it."""
    return cell[1:] if cell.startswith(_GUARDED) else cell


def simplest_spelling(cell: str) -> str:
    """The same for cells that differ only as typing and spreadsheets make them: Flickr and flickr, or 7 and 7.0."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).removesuffix(".0").rstrip(".")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def duration(seconds: float) -> str:
    return f"{seconds / 3600:,.2f} hours ({timedelta(seconds=round(seconds))})"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns that never wrap or cut a name, so they survive a pipe."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells
    )
