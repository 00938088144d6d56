"""FFCV's .beton format (version 2), written and read without FFCV.

HEADER | FIELD x 2 | a row a sample | image data, none across a page | catalog | ALLOCATION x samples
"""

from pathlib import Path
from typing import Any

import numpy as np

from cgfast.data.dataset import SAMPLE, Dataset, check_samples
from cgfast.data.store.catalog import MAGIC, Catalog, checksum, damaged, read_catalog
from cgfast.data.store.mapped import MappedFile
from cgfast.errors import CgfastError

FFCV_VERSION = 2
HEADER = np.dtype([("version", "<u2"), ("fields", "<u2"), ("page_bytes", "<u4"), ("samples", "<u8"), ("table", "<u8")])
FIELD = np.dtype([("type", "u1"), ("name", "S16"), ("arguments", "S1024")])
IMAGE = np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("offset", "<u8")])
ALLOCATION = np.dtype([("sample", "<u8"), ("offset", "<u8"), ("size", "<u8")])
INT_FIELD, IMAGE_FIELD = 1, 2
COLUMNS: dict[int, tuple[str, Any]] = {IMAGE_FIELD: ("image", IMAGE), INT_FIELD: ("label", "<i8")}
ROW = np.dtype(list(COLUMNS.values()), align=True)
# FFCV ignores an image field's arguments. The mark there tells a damaged file of ours from a sound one of FFCV's.
FIELDS = np.array([(IMAGE_FIELD, b"image", MAGIC), (INT_FIELD, b"label", b"")], FIELD)

FIRST_PAGE_BYTES = 8 << 20
MAX_PAGE_BYTES = 1 << 30
MAX_PADDING = 0.01
MAX_FOREIGN_CLASSES = 1_000_000


class BetonWriter:
    def __init__(self, path: Path, most_samples: int) -> None:
        import xxhash

        self._file = path.open("wb", buffering=1 << 20)
        self._start = self._position = HEADER.itemsize + FIELDS.nbytes + most_samples * ROW.itemsize
        self._file.seek(self._start)
        self._hash = xxhash.xxh3_64()
        self._page_bytes, self._padding = FIRST_PAGE_BYTES, 0

    def close(self) -> None:
        self._file.close()

    def _write(self, data: Any) -> None:
        self._position += self._file.write(data)
        self._hash.update(data)

    def add(self, sample: np.void, data: Any) -> None:
        """Store `data` and note in `sample` where."""
        size = int(sample["size"])
        while size > (gap := self._page_bytes - self._position % self._page_bytes):
            wasteful = self._padding + gap > MAX_PADDING * self._position
            if size > self._page_bytes or (wasteful and self._page_bytes < min(32 * size, MAX_PAGE_BYTES)):
                self._page_bytes *= 2  # what lay within one page still does
            else:
                self._padding += gap
                self._write(bytes(gap))
        sample["offset"] = self._position
        self._write(data)

    def finish(self, samples: np.ndarray, catalog: Catalog) -> None:
        rows, table = np.zeros(len(samples), ROW), np.zeros(len(samples), ALLOCATION)
        for key in IMAGE.names or ():
            rows["image"][key] = samples[key]
        rows["label"] = samples["label"]
        table["sample"], table["offset"], table["size"] = range(len(samples)), samples["offset"], samples["size"]

        # The header holds the catalog's end, so it cannot be in a span. The last span is counted from the file's end.
        index = (FIELDS.tobytes() + rows.tobytes()).ljust(self._start - HEADER.itemsize, b"\0")
        catalog.conversion["page_bytes"] = self._page_bytes
        catalog.spans = [
            ("", HEADER.itemsize, self._start, checksum(index)),
            ("", self._start, self._position, self._hash.intdigest()),
            ("", -table.nbytes, 0, checksum(table.tobytes())),
        ]
        self._write(catalog.to_bytes())
        self._file.write(table.tobytes())
        self._file.seek(0)
        header = np.array((FFCV_VERSION, len(FIELDS), self._page_bytes, len(samples), self._position), HEADER)
        self._file.write(header.tobytes() + index)


def is_our_beton(path: Path) -> bool:
    """Whether cgfast wrote the file, even if it has since been damaged or cut short."""
    with path.open("rb") as file:
        return file.read(HEADER.itemsize + FIELDS.nbytes)[HEADER.itemsize :] == FIELDS.tobytes()


def read_beton(path: Path) -> Dataset:
    store = MappedFile(path)
    data = store.bytes

    def section(start: int, dtype: np.dtype, count: int) -> np.ndarray:
        if start + count * dtype.itemsize > len(data):
            raise damaged(path, "it is cut short")
        return data[start : start + count * dtype.itemsize].view(dtype)

    version, field_count, page_bytes, count, table_start = section(0, HEADER, 1)[0].item()
    if version != FFCV_VERSION:
        raise damaged(path, "it does not start like a .beton file")
    fields = section(HEADER.itemsize, FIELD, field_count)
    types = fields["type"].tolist()
    if sorted(types) not in ([IMAGE_FIELD], [INT_FIELD, IMAGE_FIELD]):
        raise CgfastError(f"{path} must have one RGBImageField and at most one IntField; it is damaged or has others")
    rows = section(HEADER.itemsize + fields.nbytes, np.dtype([COLUMNS[kind] for kind in types], align=True), count)
    table = section(table_start, ALLOCATION, count)
    if not count or table_start + table.nbytes != len(data):
        raise damaged(path, "its length does not match its header")

    samples = np.zeros(count, SAMPLE)
    for key in IMAGE.names or ():
        samples[key] = rows["image"][key]
    samples["label"] = rows["label"] if INT_FIELD in types else -1
    if table["sample"].max() >= count:
        raise damaged(path, "its allocation table is impossible")
    samples["size"][table["sample"]] = table["size"]

    if MAGIC in fields["arguments"] or data[:table_start][-len(MAGIC) :].tobytes() == MAGIC:
        catalog, _ = read_catalog(data[:table_start], path)
        indexes = [(start, stop or None, expected) for _, start, stop, expected in catalog.spans[::2]]
        if (len(catalog.paths), catalog.conversion.get("page_bytes")) != (count, page_bytes) or any(
            checksum(data[start:stop]) != expected for start, stop, expected in indexes
        ):
            raise damaged(path, "its index fails its checksum")
    else:
        classes = min(int(samples["label"].max()) + 1, MAX_FOREIGN_CLASSES)
        catalog = Catalog([str(label) for label in range(classes)], [str(index) for index in range(count)])
    check_samples(path, samples, [store], len(catalog.classes))
    return Dataset(str(path), samples, [store], catalog)
