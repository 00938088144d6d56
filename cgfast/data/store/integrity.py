"""Holding each sample against its checksum: when it is first read, and again after its file is written to."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cgfast.data.store.catalog import Catalog, checksum, damaged
from cgfast.data.store.mapped import MappedFile


class Integrity:
    def __init__(self, samples: np.ndarray, stores: Sequence[MappedFile | Path], catalog: Catalog) -> None:
        self._samples, self._stores, self._catalog = samples, stores, catalog
        self._checked_at = np.full(len(samples), -1, np.int32)
        """The count of writes to each sample's file when the sample was last checked."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Integrity, (self._samples, self._stores, self._catalog)  # another process checks for itself

    def is_sound(self, index: int) -> bool:
        offset, size, _, number, *_ = self._samples[index].item()
        store, records = self._stores[number], self._catalog.records
        assert isinstance(store, MappedFile)
        if records is None:  # FFCV's own files have no checksums
            return not store.writes
        return checksum(store.bytes[offset : offset + size]) == records["checksum"][index]

    def check(self, index: int) -> None:
        """Call it before reading a sample."""
        store = self._stores[self._samples["store"][index]]
        if isinstance(store, Path) or self._checked_at[index] == (writes := store.writes):
            return
        if not self.is_sound(index):
            store.look()
            if store.writes:
                raise store.changed()
            raise damaged(store.path, f"{self._catalog.paths[index]}, sample {index}, fails its checksum")
        self._checked_at[index] = writes

    def check_new(self, indices: np.ndarray) -> None:
        """`check` those that never were. It lets a worker thread do most of the work of `confirm_all`."""
        for index in indices[self._checked_at[indices] < 0].tolist():
            self.check(index)

    def confirm(self, index: int) -> None:
        """Call it after reading a sample, to know that what was read is sound."""
        store = self._stores[self._samples["store"][index]]
        if isinstance(store, MappedFile):
            store.look()
            self.check(index)

    def confirm_all(self, indices: np.ndarray) -> None:
        """`confirm`, with one look at each file."""
        numbers = self._samples["store"][indices]
        for number in set(numbers.tolist()):
            store = self._stores[number]
            if isinstance(store, MappedFile):
                store.look()
                own = indices[numbers == number]
                for index in own[self._checked_at[own] != store.writes].tolist():
                    self.check(index)
