"""Labels in a small file beside each image, as WebDataset keeps them: KEY.cls, or a field of KEY.json."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cgfast.data.sources.columns import LABEL_COLUMNS, interpret, label_column_in
from cgfast.data.sources.encoding import to_text
from cgfast.data.sources.entries import Entry
from cgfast.data.sources.names import canonical
from cgfast.data.sources.source import SourceOptions
from cgfast.data.sources.tables import from_records, load_json, plain
from cgfast.errors import CgfastError
from cgfast.text import some

PROBED = 20  # files, before all are read: beside photos from a phone or the web, they mostly hold no labels


class Sidecars:
    def __init__(self, images: Sequence[Entry], texts: Sequence[Entry], options: SourceOptions) -> None:
        self._images, self._options = images, options
        owners = defaultdict(list)
        for image in images if texts else ():
            folder, slash, name = image.path.rpartition("/")
            for key in {name, name.rpartition(".")[0], name.partition(".")[0]}:
                owners[folder + slash + key].append(image)
        self._files: list[tuple[Entry, str, list[Entry]]] = []
        """Each with its suffix, and the images that it belongs to."""
        self.other_texts: list[Entry] = []
        for text in texts:
            key, _, suffix = text.path.rpartition(".")
            if key in owners and suffix.lower() in ("cls", "json", "txt"):
                self._files.append((text, suffix.lower(), owners[key]))
            elif suffix.lower() != "cls":
                self.other_texts.append(text)
        self._json_fields: list[str] = []
        self._labels_from = ""

    @property
    def gave_labels(self) -> bool:
        return bool(self._labels_from)

    def apply(self) -> None:
        """Give the images their labels, and the groups, sources and splits that come with those."""
        records = {} if self._options.unlabelled else self._read()
        if not records:
            return
        table = from_records("the files beside the images", enumerate(records.values(), 1), is_image=bool)
        wanted = self._options.label_column or ("cls" if "cls" in table.header else None)
        if (column := label_column_in(table.header, wanted)) is None:
            return
        labelled = {cells[0] for _, cells in table.rows if cells[column]}
        splits = {image.split for image in self._images if canonical(image.path) in labelled}
        lacking = [each.path for each in self._images if each.split in splits and canonical(each.path) not in labelled]
        if lacking:
            raise CgfastError(f"the files beside the images have labels, but none for {some(lacking)}")
        table.rows = [(line, cells) for line, cells in table.rows if cells[column]]
        rows = {row.name: row for row in interpret(table, wanted).rows}
        for image in self._images:
            if row := rows.get(canonical(image.path)):
                row.describe(image)
        name = table.header[column]
        self._labels_from = f"the .{name} files" if name in ("cls", "txt") else f"the field {name} of the .json files"

    def _read(self) -> dict[str, dict[str, Any]]:
        """For each image's path, the fields that matter. A .txt file is a caption, unless the user says otherwise."""
        wanted, encoding = self._options.label_column, self._options.encoding
        suffixes = {"cls", "txt"} if wanted and plain(wanted) == "txt" else {"cls"}
        jsons = [file for file, suffix, _ in self._files if suffix == "json"]
        probed = jsons[:: max(1, len(jsons) // PROBED)]
        self._json_fields = list(dict.fromkeys(key for file in probed for key in _probe(file, encoding)))
        if label_column_in(self._json_fields, wanted) is not None:
            suffixes.add("json")

        kept = {"group", "source", "split", *([plain(wanted)] if wanted else LABEL_COLUMNS)}
        records: dict[str, dict[str, Any]] = {}
        for file, suffix, owners in self._files:
            if suffix in suffixes:
                text = to_text(file.read(), file.path, encoding)
                fields = _fields(load_json(file.path, text)) if suffix == "json" else {suffix: text}
                for image in owners:
                    record = records.setdefault(image.path, {"path": canonical(image.path)})
                    record |= {key: value for key, value in fields.items() if plain(key) in kept}
        return records

    def notes(self) -> list[str]:
        return [f"took labels from {self._labels_from} beside the images"] if self._labels_from else []

    def cautions(self, is_labelled: bool) -> list[str]:
        if self._labels_from:
            return []
        if self._json_fields and not is_labelled:
            return [
                f"the .json files beside the images have {some(self._json_fields, 8)}; if one of those is the label, "
                "convert with `label_column=NAME`"
            ]
        texts = (
            [] if is_labelled or self._options.unlabelled else [f for f, suffix, _ in self._files if suffix == "txt"]
        )
        if texts and all(len(file.read().split()) == 1 for file in texts[:PROBED]):
            return [
                "the .txt files beside the images have one word each; "
                'if it is the label, convert with `label_column="txt"`'
            ]
        return []


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _probe(file: Entry, encoding: str | None) -> dict[str, Any]:
    try:
        return _fields(load_json(file.path, to_text(file.read(), file.path, encoding)))
    except CgfastError:
        return {}
