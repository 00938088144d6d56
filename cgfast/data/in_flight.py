"""Bounding the memory of the images that worker threads hold at once."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from cgfast.machine import cores, memory_bytes

BYTES_A_CORE = 256 << 20  # a 24-megapixel photo takes about that, so ordinary photos keep every core busy
LEAST_BYTES = 512 << 20


def default_budget_bytes() -> int:
    return min(max(LEAST_BYTES, BYTES_A_CORE * cores()), memory_bytes() // 4)


class InFlight:
    """Jobs are numbered from 0, and get room and leave in that order. The oldest stands outside the budget, so an
    image of any size passes, and the peak is the budget and one image."""

    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._held_bytes: dict[int, int] = {}
        self._waiting: set[int] = set()
        self._oldest = self._turn = 0
        self._is_closed = False
        self._changed = threading.Condition()

    def hold(self, job: int, size_bytes: int) -> None:
        """Set all that the job holds, waiting for room if that is more than before."""
        with self._changed:
            growth = size_bytes - self.held_bytes(job)
            if growth <= 0:
                self._changed.notify_all()
            elif self._waiting or not self._has_room(job, growth):
                self._waiting.add(job)
                self._changed.wait_for(
                    lambda: self._is_closed or (job == min(self._waiting) and self._has_room(job, growth))
                )
                self._waiting.remove(job)
                self._changed.notify_all()
            if self._is_closed:
                raise CancelledError
            self._free_bytes -= growth
            self._held_bytes[job] = size_bytes

    def held_bytes(self, job: int) -> int:
        return self._held_bytes.get(job, 0)

    def _has_room(self, job: int, size_bytes: int) -> bool:
        return job == self._oldest or size_bytes <= self._free_bytes + self.held_bytes(self._oldest)

    @contextmanager
    def turn(self, job: int) -> Iterator[None]:
        """Run the block after that of every earlier job."""
        with self._changed:
            self._changed.wait_for(lambda: self._turn == job or self._is_closed)
        try:
            yield
        finally:
            with self._changed:
                self._turn += 1
                self._changed.notify_all()

    def leave(self) -> None:
        """The oldest job is done with."""
        with self._changed:
            self._free_bytes += self._held_bytes.pop(self._oldest, 0)
            self._oldest += 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
