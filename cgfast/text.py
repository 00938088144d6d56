"""Keeping users' file and class names plain text in terminals and spreadsheets."""

import csv
import io
from collections.abc import Iterable, Sequence


def printable(value: object) -> str:
    """Spell out control characters, which could move the cursor or recolour a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no cell runs as a formula: spreadsheets show a cell that starts with ' as text."""
    out = io.StringIO()
    csv.writer(out).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    return out.getvalue()


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
