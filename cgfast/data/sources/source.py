"""A source's images, and how the user wants it read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cgfast.data.settings import LabelSettings
from cgfast.data.sources.entries import Entry
from cgfast.data.splits import SPLITS
from cgfast.log import log


@dataclass(frozen=True)
class SourceOptions(LabelSettings):
    lists: Sequence[tuple[str, Path]] = ()
    """(label or "", file) for each list of the images to take."""


@dataclass
class Source:
    entries: list[Entry]
    in_order: bool = False
    """Whether the entries must be read in order, from one thread."""
    notes: list[str] = field(default_factory=list)
    """What was understood, for the user to check."""
    cautions: list[str] = field(default_factory=list)
    """What was left unused, or may be wrong."""
    skipped: list[Entry] = field(default_factory=list)
    """Broken links and the like, which belong to no class or split."""
    losses: list[str] = field(default_factory=list)
    """Signs that a whole part of the source is missing."""
    class_order: list[str] = field(default_factory=list)
    """The classes of a dataset among the sources, whose numbers should not change."""

    @property
    def classes(self) -> list[str]:
        present = {entry.label for entry in self.entries} - {""}
        return self.class_order if present and present <= set(self.class_order) else sorted(present)

    def log_findings(self) -> None:
        for message in self.notes:
            log.info(message)
        for message in self.cautions:
            log.warning(message)

    def splits(self) -> dict[str, list[Entry]]:
        """Entries by split, or all under "" when there are no splits."""
        parts = {name: [entry for entry in self.entries if entry.split == name] for name in ("", *SPLITS)}
        return {name: part for name, part in parts.items() if part}
