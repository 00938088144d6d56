"""Reading a source's images in order, on threads, into the rows of a dataset."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cgfast.data.copies import perceptual_hash
from cgfast.data.dataset import JPEG, OTHER, RAW, SAMPLE, Dataset
from cgfast.data.decode import Decoded, decode
from cgfast.data.formats.limits import Reserve
from cgfast.data.in_flight import InFlight, default_budget_bytes
from cgfast.data.jpeg import tiles
from cgfast.data.processing import Processing
from cgfast.data.sources.entries import Entry, Kind
from cgfast.data.store.catalog import RECORD, Catalog, describe
from cgfast.errors import BadImageError, CgfastError, StorageError
from cgfast.machine import adaptive_map, cores, return_freed_memory
from cgfast.progress import Progress

_HISTORY = ("bytes_per_pixel", "format", "quality")
_LIKELY_GROWTH = 8  # from a file to its decoding; if waiting jobs had their files read, those would fill the budget
_LARGE_BYTES = 128 << 20
_WORKING_BYTES_A_PIXEL = 12  # to resize or recompress an image


class Tiling(IntEnum):
    NONE = 0
    DONE = 1
    NEEDS_JPEGTRAN = 2


class Prepared(NamedTuple):
    data: Any
    width: int
    height: int
    mode: int
    tiling: Tiling
    record: np.ndarray


@dataclass
class Ingested:
    """A row for each image that was kept."""

    entries: list[Entry]
    samples: np.ndarray
    records: np.ndarray | None
    tilings: np.ndarray
    skipped: list[tuple[Entry, str]]
    """Each with its reason."""

    def take(self, rows: np.ndarray) -> "Ingested":
        records = None if self.records is None else self.records[rows]
        return Ingested(
            [self.entries[row] for row in rows.tolist()], self.samples[rows], records, self.tilings[rows], []
        )

    def count(self, tiling: Tiling) -> int:
        return int(np.count_nonzero(self.tilings == tiling))

    def label(self, classes: list[str], processing: Processing) -> Catalog:
        """Number the samples' labels by `classes`, and return the catalog that goes with them."""
        classes = classes if self.entries[0].label else []
        numbers = {name: number for number, name in enumerate(classes)}
        self.samples["label"] = [numbers.get(entry.label, -1) for entry in self.entries]
        keys = sorted({key for entry in self.entries for key in entry.columns or ()})
        columns = {key: [(entry.columns or {}).get(key, "") for entry in self.entries] for key in keys}
        paths = [entry.path for entry in self.entries]
        return Catalog(classes, paths, columns, processing, {"tiled": self.count(Tiling.DONE)}, records=self.records)


@dataclass(frozen=True)
class Ingester:
    processing: Processing = Processing()  # noqa: RUF009 (frozen)
    raw: bool = False
    tiles: bool = False
    jpegtran: str | None = None
    strict: bool = False
    workers: int | None = None

    def _prepare(self, source: Decoded, data: bytes, steps: Processing, reserve: Reserve) -> Prepared:
        if steps:
            width, height = steps.size(source.pixels.shape[1], source.pixels.shape[0])
            reserve(_WORKING_BYTES_A_PIXEL * max(width * height, source.pixels.size // 3))
        image, data = steps.apply_to_file(source, data)
        height, width = image.pixels.shape[:2]
        if self.raw or not image.plain_jpeg:
            pixels = image.pixels.reshape(-1)
            return Prepared(pixels, width, height, RAW, Tiling.NONE, describe(source, image, pixels))
        tiled, wants_tiles = None, self.tiles and width * height >= tiles.MIN_PIXELS
        if wants_tiles:
            reserve(image.pixels.size + tiles.WORKING_BYTES_A_PIXEL * width * height)
            tiled = tiles.add_tiles(data, image.plain_jpeg, image.pixels, self.jpegtran)
        needs_jpegtran = wants_tiles and image.plain_jpeg.progressive and not self.jpegtran
        tiling = Tiling.NEEDS_JPEGTRAN if needs_jpegtran else Tiling.DONE if tiled else Tiling.NONE
        return Prepared(tiled or data, width, height, JPEG, tiling, describe(source, image, tiled or data))

    def _carry_over(self, dataset: Dataset, index: int, data: bytes, reserve: Reserve) -> Prepared:
        """A dataset's sample keeps its bytes and is not decoded, unless the options change it."""
        *_, width, height, mode = dataset.samples[index].item()
        known = np.array(dataset.records[index])
        steps = self.processing.remaining(dataset.catalog.processing, dataset.name)
        must_change = bool(steps) or (self.raw and mode != RAW)
        if must_change or not known["appearance"].any():
            reserve(3 * width * height)
            pixels = dataset.image(index)
            if not known["appearance"].any():
                known["appearance"] = perceptual_hash(pixels)
        if not must_change:
            may_have_tiles = dataset.catalog.conversion.get("tiled") != 0  # joined datasets have no count
            tiled = mode == JPEG and may_have_tiles and tiles.has_tiles(data)
            return Prepared(data, width, height, mode, Tiling.DONE if tiled else Tiling.NONE, known)
        prepared = self._prepare(Decoded(pixels, "unknown", len(data)), data, steps, reserve)
        for key in ("source_digest", "appearance", *(() if steps.jpeg_quality else _HISTORY)):
            prepared.record[key] = known[key]
        return prepared

    def _attempt(self, in_flight: InFlight, in_order: bool, numbered: tuple[int, Entry]) -> Prepared | str:
        """The sample, or why there is none."""
        job, entry = numbered
        try:
            with in_flight.turn(job) if in_order else nullcontext():
                data = entry.read(lambda size_bytes: in_flight.hold(job, _LIKELY_GROWTH * size_bytes))

            def reserve(size_bytes: int) -> None:
                in_flight.hold(job, len(data) + size_bytes)

            if isinstance(entry.origin, tuple):
                prepared = self._carry_over(*entry.origin, data, reserve)
            else:
                prepared = self._prepare(decode(data, reserve, name=entry.path), data, self.processing, reserve)
            if in_flight.held_bytes(job) > _LARGE_BYTES:
                return_freed_memory()
            in_flight.hold(job, len(prepared.data))
            return prepared
        except StorageError as error:
            raise CgfastError(
                f"cannot read {entry.path}: {error}. It was there a moment ago, so the source or its disk is failing; "
                "nothing was written"
            ) from error
        except BadImageError as error:
            return str(error)
        except (CgfastError, ImportError, MemoryError):
            raise
        except Exception as error:
            raise CgfastError(f"failed on {entry.path}: {type(error).__name__}: {error}") from error

    def run(
        self,
        entries: Sequence[Entry],
        title: str,
        store: Callable[[np.void, Any], None] | None = None,
        in_order: bool = False,
    ) -> Ingested:
        """Decode every entry in full, and hand those that are sound to `store`."""
        samples, records = np.zeros(len(entries), SAMPLE), np.zeros(len(entries), RECORD)
        tilings = np.full(len(entries), Tiling.NONE)
        kept: list[Entry] = []
        skipped = []
        in_flight = InFlight(default_budget_bytes())
        threads = self.workers or cores() + 1  # one more, for the waits on disks
        results = adaptive_map(
            partial(self._attempt, in_flight, in_order), enumerate(entries), threads, in_flight.close
        )
        with closing(results), Progress(title, len(entries)) as progress:
            for entry in entries:
                result, row = next(results), len(kept)
                if isinstance(result, str):
                    if self.strict:
                        raise CgfastError(f"cannot use {entry.path}: {result} (without `strict` it would be skipped)")
                    skipped.append((entry, result))
                else:
                    samples[row] = 0, len(result.data), -1, 0, result.width, result.height, result.mode
                    records[row], tilings[row] = result.record, result.tiling
                    if store:
                        store(samples[row], result.data)
                    kept.append(entry)
                del result
                in_flight.leave()
                progress.advance()
        if not kept:
            first, reason = skipped[0]
            raise CgfastError(f"no usable image among {len(entries):,}; the first, {first.path}: {reason}")
        return Ingested(kept, samples[: len(kept)], records[: len(kept)], tilings[: len(kept)], skipped)


def listing(entries: Sequence[Entry]) -> Ingested:
    """The same rows without reading a file, so with no sizes or records."""
    kept = [entry for entry in entries if entry.kind is Kind.IMAGE]
    samples = np.zeros(len(kept), SAMPLE)
    samples["mode"] = OTHER
    skipped = [(entry, entry.problem) for entry in entries if entry.kind is not Kind.IMAGE]
    return Ingested(kept, samples, None, np.full(len(kept), Tiling.NONE), skipped)
