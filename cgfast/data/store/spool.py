"""Keeping samples on disk until it is known which split each goes to."""

import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

FIRST_SEGMENT_BYTES = 256 << 20
SEGMENT_SHARE = 1 / 32  # of all so far, so that a terabyte takes under 200 open files


class Spool:
    """Its files have no names, so not even a kill leaves them behind. Each is freed once it is read back, so the
    spool and the splits together need little more room than the splits alone."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._total_bytes, self._room_bytes = folder, 0, 0
        self._segments: deque[tuple[IO[bytes], list[int]]] = deque()

    def add(self, _: np.void, data: Any) -> None:
        if self._room_bytes <= 0:
            self._room_bytes = max(FIRST_SEGMENT_BYTES, int(SEGMENT_SHARE * self._total_bytes))
            self._segments.append((tempfile.TemporaryFile(dir=self._folder), []))  # noqa: SIM115 (see close)
        file, sizes = self._segments[-1]
        sizes.append(file.write(data))
        self._total_bytes += sizes[-1]
        self._room_bytes -= sizes[-1]

    def drain(self) -> Iterator[bytes]:
        """What was added, in order."""
        while self._segments:
            file, sizes = self._segments.popleft()
            with file:
                file.seek(0)
                yield from map(file.read, sizes)

    def close(self) -> None:
        for file, _ in self._segments:
            file.close()
