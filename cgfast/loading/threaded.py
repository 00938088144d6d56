"""cgfast's own back end: threads that decode and resize, each call releasing the GIL."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from cgfast.data.dataset import Dataset
from cgfast.loading.cropping import Cropper, Crops
from cgfast.loading.jobs import Job
from cgfast.loading.pixels import PixelCache, ReadAhead
from cgfast.machine import Recycler, ordered_map

BATCHES_AHEAD = 2
CHUNKS_PER_THREAD = 2  # of one batch


class Chunk(NamedTuple):
    job: Job
    images: torch.Tensor
    crops: Crops
    start: int
    """Of its samples in the batch."""
    stop: int


class Threaded:
    def __init__(
        self, data: Dataset, cache: PixelCache, read_ahead: ReadAhead, crops: int, threads: int, pin: bool
    ) -> None:
        self._data, self._read_ahead, self._cropper = data, read_ahead, Cropper(data, cache, crops)
        self._threads, self._pin = threads, pin
        self._buffers = Recycler(keep=BATCHES_AHEAD + 3)

    def run(self, jobs: Iterator[Job]) -> Generator[tuple[Job, torch.Tensor], None, None]:
        chunks = (chunk for job in jobs for chunk in self._divide(job))
        with closing(ordered_map(self._fill, chunks, self._threads, CHUNKS_PER_THREAD * BATCHES_AHEAD)) as filled:
            for chunk in filled:
                if chunk.stop == len(chunk.crops.samples):
                    self._data.integrity.confirm_all(chunk.job.indices)
                    yield chunk.job, chunk.images

    def _divide(self, job: Job) -> list[Chunk]:
        shape = len(job.indices), job.size, job.size, 3
        if self._pin:  # torch's pinned allocator holds a freed buffer back until the copies from it have finished
            images = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        else:
            images = torch.from_numpy(self._buffers.take(int(np.prod(shape))).reshape(shape))
        crops = self._cropper.plan(job, images.numpy())
        count = len(crops.samples)
        step = max(1, -(-count // (CHUNKS_PER_THREAD * self._threads)))
        return [Chunk(job, images, crops, start, min(start + step, count)) for start in range(0, max(1, count), step)]

    def _fill(self, chunk: Chunk) -> Chunk:
        self._read_ahead.ask(chunk.crops.samples[chunk.start : chunk.stop], chunk.job.epoch)
        self._cropper.fill(chunk.crops, chunk.start, chunk.stop)
        return chunk
