"""cgfast's own back end: threads that splice, decode and resize, each call releasing the GIL."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np
import torch

from cgfast.data.dataset import JPEG, Dataset
from cgfast.data.jpeg.splice import RegionDecoder
from cgfast.errors import BadImageError
from cgfast.loading.jobs import Job
from cgfast.loading.pixels import PixelCache, ReadAhead
from cgfast.loading.resize import cut, cut_mapped
from cgfast.loading.windows import covered
from cgfast.machine import Recycler, ordered_map

BATCHES_AHEAD = 2
CHUNKS_PER_THREAD = 2  # of one batch

Chunk = tuple[Job, torch.Tensor, slice]


class Threaded:
    def __init__(
        self, data: Dataset, cache: PixelCache, read_ahead: ReadAhead, crops: int, threads: int, pin: bool
    ) -> None:
        self._data, self._cache, self._read_ahead = data, cache, read_ahead
        self._crops, self._threads, self._pin = crops, threads, pin
        self._spliced = (data.samples["mode"] == JPEG) & (not data.pending) & (cache.slots < 0)
        self._buffers = Recycler(keep=BATCHES_AHEAD + 3)
        self._local = threading.local()

    def run(self, jobs: Iterator[Job]) -> Generator[tuple[Job, torch.Tensor], None, None]:
        chunks = (chunk for job in jobs for chunk in self._divide(job))
        with closing(ordered_map(self._fill, chunks, self._threads, CHUNKS_PER_THREAD * BATCHES_AHEAD)) as filled:
            for job, images, rows in filled:
                if rows.stop >= len(images):
                    self._data.integrity.confirm_all(job.indices)
                    yield job, images

    def _divide(self, job: Job) -> list[Chunk]:
        shape = len(job.indices), job.size, job.size, 3
        if self._pin:  # torch's pinned allocator holds a freed buffer back until the copies from it have finished
            images = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        else:
            images = torch.from_numpy(self._buffers.take(int(np.prod(shape))).reshape(shape))
        step = self._crops * max(1, -(-len(images) // (self._crops * CHUNKS_PER_THREAD * self._threads)))
        return [(job, images, slice(start, start + step)) for start in range(0, max(1, len(images)), step)]

    def _fill(self, chunk: Chunk) -> Chunk:
        job, images, rows = chunk
        data, crops = self._data, self._crops
        indices, windows = job.indices[rows], job.windows[rows]
        out = images.numpy()[rows].reshape(len(indices), job.size, 3 * job.size)
        self._read_ahead.ask(indices[::crops], job.epoch)
        addresses = self._cache.addresses[indices]
        cut_mapped(addresses, 3 * data.widths[indices], windows, out)
        if addresses.all():
            data.integrity.check_new(indices)
            return chunk

        decoder = vars(self._local).setdefault("decoder", RegionDecoder())
        boxes = covered(windows, job.size).reshape(-1, crops, 4)
        boxes = np.hstack([boxes[..., :2].min(1), boxes[..., 2:].max(1)]).tolist()
        heights, widths = data.heights[indices].tolist(), data.widths[indices].tolist()
        for sample in np.flatnonzero(~addresses.reshape(-1, crops).all(1)).tolist():
            row = sample * crops
            index = int(indices[row])
            if self._spliced[index]:
                try:
                    pixels, top, left = decoder.decode(data.stored(index), heights[row], widths[row], boxes[sample])
                except BadImageError as error:
                    raise data.error_at(index, error) from error
            else:
                pixels, top, left = data.image(index), 0, 0
                if self._cache.slots[index] >= 0:
                    self._cache.keep(index, pixels)
            cut(pixels, top, left, windows[row : row + crops], out[row : row + crops])
        return chunk
