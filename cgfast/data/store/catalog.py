"""What cgfast knows about a dataset beyond pixels and labels, and how that is stored in both formats.

records (RECORD x samples) | JSON | footer (FOOTER)
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from cgfast.data.copies import HASH_BYTES, perceptual_hash
from cgfast.data.decode import FORMATS, Decoded
from cgfast.data.processing import Processing
from cgfast.errors import CgfastError

VERSION = 2
MAGIC = b"cgfast\r\n"
FOOTER = np.dtype([("samples", "<u8"), ("json_bytes", "<u8"), ("checksum", "<u8"), ("version", "<u8"), ("magic", "S8")])
RECORD = np.dtype(
    [
        ("checksum", "<u8"),  # of the stored bytes
        ("source_digest", "<u8"),  # of the source's size and pixels
        ("digest", "<u8"),  # the same, after any processing
        ("bytes_per_pixel", "<f4"),  # this and the next two describe the last file that the pixels came out of
        ("format", "u1"),
        ("quality", "u1"),
        ("appearance", "u1", HASH_BYTES),  # the source's perceptual hash; zeros in a dataset of version 1
    ]
)
_RECORDS_BY_VERSION = {1: np.dtype(RECORD.descr[:-1]), 2: RECORD}


def checksum(data: Any, seed: int = 0) -> int:
    import xxhash

    return xxhash.xxh3_64_intdigest(data, seed)


def pixel_digest(pixels: np.ndarray) -> int:
    return checksum(np.ascontiguousarray(pixels), seed=pixels.shape[1])


def describe(source: Decoded, image: Decoded, stored: Any) -> np.ndarray:
    """The RECORD of an image that was decoded as `source`, processed into `image` and stored as `stored`."""
    source_digest = pixel_digest(source.pixels)
    digest = source_digest if image is source else pixel_digest(image.pixels)
    last = image if image.plain_jpeg else source
    history = 3 * last.file_bytes / last.pixels.size, FORMATS.index(last.format), last.quality
    return np.array((checksum(stored), source_digest, digest, *history, perceptual_hash(source.pixels)), RECORD)


@dataclass
class Catalog:
    classes: list[str]
    paths: list[str]
    columns: dict[str, list[str]] = field(default_factory=dict)
    """`group` and any other columns of the manifest, a value a sample."""
    processing: Processing = field(default_factory=Processing)
    conversion: dict[str, Any] = field(default_factory=dict)
    """The options that the dataset was converted with, and how many JPEGs have tiles."""
    spans: list[tuple[str, int, int, int]] = field(default_factory=list)
    """(file name, start, stop, checksum); with the catalog itself they cover every byte of the dataset."""
    records: np.ndarray | None = None
    """None for a file that FFCV wrote."""

    def to_bytes(self, samples: np.ndarray | None = None) -> bytes:
        """`samples` is a table that the format has no other place for; it goes before the records."""
        assert self.records is not None
        fields = vars(self) | {"processing": asdict(self.processing)}
        text = json.dumps({key: value for key, value in fields.items() if key != "records"}).encode()
        body = (b"" if samples is None else samples.tobytes()) + self.records.tobytes() + text
        return body + np.array((len(self.records), len(text), checksum(body), VERSION, MAGIC), FOOTER).tobytes()


def damaged(name: object, why: str) -> CgfastError:
    return CgfastError(f"{name} is damaged or is not a dataset ({why}); copy or convert it again")


def read_catalog(data: np.ndarray, name: object, sample_bytes: int = 0) -> tuple[Catalog, np.ndarray]:
    """The catalog that `data` ends with, and the bytes of its table of samples. Neither refers to `data`."""
    if len(data) < FOOTER.itemsize or data[-len(MAGIC) :].tobytes() != MAGIC:
        raise damaged(name, "its catalog is missing")
    count, json_bytes, expected, version, _ = data[-FOOTER.itemsize :].view(FOOTER)[0].item()
    if version not in _RECORDS_BY_VERSION:
        raise CgfastError(f"{name} has format version {version} and this cgfast reads up to {VERSION}; upgrade cgfast")
    record = _RECORDS_BY_VERSION[version]
    start = len(data) - FOOTER.itemsize - json_bytes - count * (record.itemsize + sample_bytes)
    body = data[max(start, 0) : -FOOTER.itemsize]
    if start < 0 or checksum(body) != expected:
        raise damaged(name, "its catalog fails its checksum")
    samples, stored, text = np.split(body, [count * sample_bytes, len(body) - json_bytes])
    records = np.zeros((count, RECORD.itemsize), np.uint8)  # a version only adds fields at the end
    records[:, : record.itemsize] = stored.reshape(count, record.itemsize)
    try:
        fields = json.loads(text.tobytes())
        catalog = Catalog(
            **fields | {"processing": Processing(**fields["processing"]), "records": records.reshape(-1).view(RECORD)}
        )
        if any(len(column) != count for column in (catalog.paths, *catalog.columns.values())):
            raise ValueError("columns of unequal length")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise damaged(name, f"its catalog cannot be read: {error}") from error
    return catalog, samples.copy()
