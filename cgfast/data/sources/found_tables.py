"""Tables that lie among the images. They add to what the folders say, and never choose which images are taken.

One with a standard name always counts. One whose name only suggests labels counts where the folders give none.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cgfast.data.sources.columns import Listing, Row, interpret
from cgfast.data.sources.entries import SPREADSHEET_SUFFIXES, Entry
from cgfast.data.sources.manifest import only_one, read_table
from cgfast.data.sources.matching import Index
from cgfast.data.sources.names import split_in
from cgfast.data.sources.source import SourceOptions
from cgfast.data.sources.tables import NotATableError
from cgfast.errors import BadImageError, CgfastError, StorageError
from cgfast.text import some

MANIFEST = "manifest.csv"
STANDARD_NAMES = (MANIFEST, "metadata.csv", "metadata.jsonl", "_classes.csv")
MOST_OTHERS = 20  # tables with no telling name that are looked into
MAX_UNASKED_JSON_BYTES = 64 << 20  # a detection set's annotations take longer to parse than its images to list
_PROMISES_LABELS = re.compile(r"label|annot|class|target|truth|\bgt\b")
_SUGGESTS_LABELS = re.compile(_PROMISES_LABELS.pattern + r"|meta|\bdata(set)?\b|train|\bval|test|list|index")
_SUGGESTS_OUTPUT = re.compile(r"submi|predict|\bpreds?\b|result|score|skipped|output|\blogs?\b")


@dataclass
class _Match:
    file: Entry
    listing: Listing
    pairs: list[tuple[Entry, Row]]


def _file_name(file: Entry) -> str:
    return file.path.rpartition("/")[2].lower()


def _words(file: Entry) -> str:
    return re.sub(r"[^a-z]+", " ", _file_name(file).rpartition(".")[0])


class FoundTables:
    def __init__(self, source: Path, texts: Sequence[Entry], options: SourceOptions) -> None:
        self._source, self._options = source, options
        self._standard, self._suggestive, self._others = [], [], []
        for file in texts:
            if _file_name(file) in STANDARD_NAMES:
                self._standard.append(file)
            elif _SUGGESTS_OUTPUT.search(_words(file)):
                continue
            elif _SUGGESTS_LABELS.search(_words(file)) and not _file_name(file).endswith(SPREADSHEET_SUFFIXES):
                self._suggestive.append(file)
            else:
                self._others.append(file)
        self.notes: list[str] = []
        self.gave_labels = False

    def _match(self, file: Entry, index: Index) -> _Match:
        """Raises NotATableError unless the file names some of the images."""
        name = self._source / file.path
        table = read_table(file, name, lambda each: bool(index.find(each, file.path)), self._options.encoding)
        found = {line: index.find(cells[table.path_column], file.path) for line, cells in table.rows}
        table.rows = [(line, cells) for line, cells in table.rows if found[line]]
        if not table.rows:
            raise NotATableError(f"{name} names none of the images around it")
        listing = interpret(table, self._options.label_column, self._options.unlabelled)
        rows: dict[int, tuple[Entry, Row]] = {}
        for row in listing.rows:
            entry = only_one(found[row.line], listing, row)
            if entry and not (first := rows.setdefault(id(entry), (entry, row))[1]).agrees_with(row):
                raise CgfastError(f"{name}: {first.name} and {row.name} both stand for {entry.path}; correct the paths")
        return _Match(file, listing, list(rows.values()))

    def apply_standard(self, images: Sequence[Entry]) -> None:
        """Without their groups and splits, views of one scene would land on both sides."""
        index = Index(images)
        described: set[int] = set()
        relabelled_by = None
        for file in self._standard:
            try:
                match = self._match(file, index)
            except NotATableError as error:
                if _file_name(file) == MANIFEST and "names none" in str(error):
                    raise CgfastError(f"{error}; correct its paths, or rename it") from error
                self.notes.append(f"{error}, so it is ignored")
                continue
            if any(row.label not in (None, entry.label) for entry, row in match.pairs):
                relabelled_by = match
            described.update(id(row.describe(entry)) for entry, row in match.pairs)
            self._note_taken(match)
        if relabelled_by:
            splits = {entry.split for entry, _ in relabelled_by.pairs}
            left_out = [e.path for e in images if id(e) not in described and (e.label or e.split in splits)]
            if left_out:
                raise CgfastError(
                    f"{relabelled_by.listing.name} gives other labels than the folders do, and leaves out "
                    f"{some(left_out)}; use it as the source"
                )

    def _note_taken(self, match: _Match) -> None:
        listing = match.listing
        self.gave_labels |= bool(listing.labels_from)
        taken = [f"labels ({listing.labels_from})"] if listing.labels_from else []
        taken += ["splits"] if listing.rows[0].split else []
        message = f"took {some(taken + listing.other_columns) or 'nothing'} for {len(match.pairs):,} images"
        message += f" from {listing.name}"
        if listing.other_columns and not self._options.unlabelled and not any(e.label for e, _ in match.pairs):
            message += "; if one of those is the label, convert with --label-column NAME"
        self.notes.append(message)

    def _matches(self, files: Sequence[Entry], index: Index, are_needed: bool) -> list[_Match]:
        """A fault in a table that nobody asked for is an error only if the images have no other labels."""
        matches = []
        for file in files:
            is_table = _file_name(file).endswith((".csv", ".tsv", ".jsonl"))
            try:
                if not _file_name(file).endswith(".json") or file.size() <= MAX_UNASKED_JSON_BYTES:
                    matches.append(self._match(file, index))
            except StorageError:
                raise
            except (NotATableError, BadImageError) as error:
                if are_needed and is_table:
                    self.notes.append(f"ignored {file.path}: {error}")
            except CgfastError as error:
                if are_needed and (is_table or _PROMISES_LABELS.search(_words(file))):
                    raise CgfastError(f"{error} (--unlabelled ignores this table)") from error
                self.notes.append(f"ignored {file.path}: {error}")
        return matches

    def apply_suggestive(self, images: Sequence[Entry], has_other_labels: bool, folders_are_certain: bool) -> None:
        """Call it last. `has_other_labels` says whether anything but the folders has given labels."""
        is_asked = bool(self._options.label_column) and not has_other_labels
        is_settled = (folders_are_certain or has_other_labels) and not is_asked
        are_needed = is_asked or not all(entry.label for entry in images)
        index = Index(images)
        matches = self._matches(self._suggestive, index, are_needed)
        others = [file for file in self._others if not _file_name(file).endswith(SPREADSHEET_SUFFIXES)]
        unnamed = self._matches(others[:MOST_OTHERS], index, False) if are_needed or not is_settled else []
        if is_asked:
            matches, unnamed = matches + unnamed, []

        has_one_class = len({entry.label for entry in images}) == 1
        adopted = []
        for match in (match for match in matches if match.listing.labels_from):
            if is_asked or not any(entry.label for entry, _ in match.pairs) or (has_one_class and not is_settled):
                adopted.append(match)
            elif not _divides_alike(match):
                self._report_conflict(match, is_settled)
        if adopted:
            self._adopt(adopted, images)
            self._take_splits(matches, images)

        unused = [match.listing.name for match in unnamed if match.listing.labels_from]
        if not any(entry.label for entry in images):
            unused += [match.listing.name for match in matches if match.listing.other_columns]
            unused += [file.path for file in self._others if _file_name(file).endswith(SPREADSHEET_SUFFIXES)]
        if unused:
            self.notes.append(
                f"did not take labels from {some(unused)}; to do so, give it as the source, saved as CSV "
                "and with --label-column NAME if need be"
            )

    def _report_conflict(self, match: _Match, is_settled: bool) -> None:
        name, column = match.listing.name, match.listing.labels_from
        if is_settled:
            self.notes.append(f"{name} has other labels in {column}; to use those, give it as the source")
            return
        raise CgfastError(
            f"the folders ({some(sorted({entry.label for entry, _ in match.pairs}))}) and {name} give different "
            "classes; choose the folders with --layout, as in --layout label, or give the table as the source"
        )

    def _adopt(self, matches: Sequence[_Match], images: Sequence[Entry]) -> None:
        given: dict[int, tuple[Row, str]] = {}
        for match in matches:
            for entry, row in match.pairs:
                first, table = given.setdefault(id(entry), (row, match.listing.name))
                if first.label != row.label:
                    raise CgfastError(
                        f"{table} and {match.listing.name} give {entry.path} different labels; use one as the source"
                    )
                row.describe(entry)
            self._note_taken(match)
        own = {entry.label for entry in images if id(entry) not in given} - {""}
        if own and not own & {row.label for row, _ in given.values()}:
            raise CgfastError(
                f"{matches[0].listing.name} labels some of the images, with none of the classes that the others have "
                f"({some(sorted(own))}); give it as the source, or make the names alike"
            )

    def _take_splits(self, matches: Sequence[_Match], images: Sequence[Entry]) -> None:
        """train.csv and test.csv over one folder of images divide it."""
        named = [(split_in(_file_name(match.file).rpartition(".")[0]), match) for match in matches]
        splits = [(split[0], match) for split, match in named if split]
        if any(entry.split for entry in images) or len({split for split, _ in splits}) < 2:
            return
        for split, match in splits:
            for entry, _ in match.pairs:
                if entry.split not in ("", split):
                    raise CgfastError(
                        f"{match.listing.name} has {entry.path}, and so has the table of {entry.split}, which would "
                        "leak; give one table as the source"
                    )
                entry.split = split
        self.notes.append(f"took splits from the names of {some(match.file.path for _, match in splits)}")


def _divides_alike(match: _Match) -> bool:
    """Whether the table has the folders' classes, though perhaps as numbers."""
    pairs = {(entry.label, row.label) for entry, row in match.pairs}
    return len(pairs) == len({own for own, _ in pairs}) == len({given for _, given in pairs})
