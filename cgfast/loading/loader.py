"""The Loader: batches of uint8 crops, each with a seed of its own."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from cgfast.data.arguments import Data
from cgfast.data.opening import open_dataset
from cgfast.errors import CgfastError, check_choice, check_range
from cgfast.loading import windows
from cgfast.loading.jobs import Backend, Job
from cgfast.loading.order import epoch_order, share
from cgfast.loading.pixels import PixelCache, ReadAhead, worth_keeping
from cgfast.loading.transfer import resolve_device, upload
from cgfast.loading.versions import Versions
from cgfast.machine import cores
from cgfast.seeds import Stream, derive

BACKENDS = ("cgfast", "dali", "ffcv")
MAX_SIZE = 4000


class Batch(NamedTuple):
    images: torch.Tensor
    """uint8, N x 3 x size x size, channels last."""
    labels: torch.Tensor
    indices: torch.Tensor
    seeds: torch.Tensor


class Loader:
    """Each iteration is the next epoch. docs/loader.md describes the options.

    `batch_size` counts the images of a step over all ranks, so a step holds the same samples on any number of them.
    """

    def __init__(
        self,
        data: Data,
        batch_size: int = 256,
        size: int = 224,
        crop: str = "resized",
        device: str | torch.device | None = None,
        seed: int = 0,
        threads: int | None = None,
        cache: bool | int | str = "auto",
        *,
        shuffle: bool | str | None = None,
        flip: bool | None = None,
        drop_last: bool = False,
        subset: Sequence[int] | np.ndarray | None = None,
        balanced: bool = False,
        crops: int = 1,
        degrade: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str = "cgfast",
    ) -> None:
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.world_size = (
            (torch.distributed.get_world_size() if distributed else 1) if world_size is None else world_size
        )
        self.rank = (
            (torch.distributed.get_rank() if distributed and self.world_size > 1 else 0) if rank is None else rank
        )
        self.shuffle = crop != "center" if shuffle is None else shuffle
        self.flip = crop in ("resized", "native") if flip is None else flip
        self.threads = cores() if threads is None else threads
        check_choice("crop", crop, windows.CROPS)
        check_choice("shuffle", self.shuffle, (True, False, "blocks"))
        check_choice("loader", backend, BACKENDS)
        check_range("rank", self.rank, 0, self.world_size - 1)
        check_range("batch_size", batch_size, self.world_size)
        check_range("size", size, 1, MAX_SIZE)
        check_range("crops", crops, 1)
        check_range("threads", self.threads, 1)
        self.device = resolve_device(device)
        self.dataset = open_dataset(data)
        if not self.dataset.widths.all():
            raise CgfastError(f"{self.dataset.name} was opened with check=False, but cropping needs its images' sizes")
        self.batch_size, self.size, self.crop, self.crops = batch_size, size, crop, crops
        self.seed, self.balanced = seed, balanced

        self.samples = np.arange(len(self.dataset)) if subset is None else _checked_subset(subset, len(self.dataset))
        steps, rest = divmod(len(self.samples), batch_size)
        # A training step needs a sample on every rank; evaluation keeps even a rest that leaves some ranks idle.
        self._steps = steps + (not drop_last and rest >= (self.world_size if self.shuffle else 1))
        if not self._steps:
            raise CgfastError(f"a batch of {batch_size:,} needs more than the {len(self.samples):,} images there are")
        self._start = 0, 0
        self._versions = Versions(self.dataset, seed) if degrade else None
        self._backend = self._make_backend(backend, cache)

    @classmethod
    def for_testing(
        cls, data: Data, batch_size: int, size: int, crop: str, device: torch.device, subset: np.ndarray, **options: Any
    ) -> Self:
        """Each sample once and in order. Every run's first epoch has the same crops."""
        return cls(
            data, batch_size, size, crop, device, cache=False, shuffle=False, flip=False, subset=subset, **options
        )

    def _make_backend(self, name: str, cache: bool | int | str) -> Backend:
        data, rows = (
            (self._versions, self._versions.rows_of(self.samples)) if self._versions else (self.dataset, self.samples)
        )
        most_crops = -(-self.batch_size // self.world_size) * self.crops
        if name != "cgfast" and self.crop == "native" and min(data.widths.min(), data.heights.min()) < self.size:
            raise CgfastError(
                f"{data.name} has images smaller than the native crop, which only the loader cgfast takes"
            )
        if name == "dali":
            from cgfast.loading.dali import Dali

            return Dali(data, most_crops, self.device, self.threads)
        if name == "ffcv":
            if self._versions:
                raise CgfastError("FFCV cannot degrade images; use another loader, or `degrade=False`")
            from cgfast.loading.ffcv import Ffcv

            return Ffcv(data, self.crop, most_crops, self.device, self.threads)
        if cache == "device":
            from cgfast.loading.resident import Resident

            return Resident(data, rows, self.device, self.threads)
        from cgfast.loading.threaded import Threaded

        if isinstance(cache, str):
            check_choice("cache", cache, ("auto", "device", False, "a number of bytes"))
        automatic = cache is True or cache == "auto"
        budget_bytes = None if automatic else int(cache or 0)
        if automatic and self.crop == "native" and self.crops == 1:
            rows = worth_keeping(data, rows, self.size**2)
        pixels, read_ahead = PixelCache(data, rows, budget_bytes), ReadAhead(data, self.shuffle == "blocks")
        return Threaded(data, pixels, read_ahead, self.crops, self.threads, pin=self.device.type == "cuda")

    def __len__(self) -> int:
        """Steps an epoch, the same on every rank."""
        return self._steps

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Make the next iteration start there."""
        check_range("epoch", epoch, 0)
        check_range("step", step, 0, len(self))
        self._start = epoch, step

    def __iter__(self) -> Iterator[Batch]:
        epoch, step = self._start
        self._start = epoch + 1, 0
        return self.steps(epoch * len(self) + step, (epoch + 1) * len(self))

    def steps(self, start: int, stop: int, size: Callable[[int], int] | None = None) -> Generator[Batch, None, None]:
        """The batches of steps counted from the first epoch, with no pause between epochs; `size(step)` may vary."""
        with closing(self._backend.run(self._jobs(start, stop, size))) as done:
            for job, images in done:
                indices = job.indices % len(self.dataset)
                numbers = torch.from_numpy(np.stack([self.dataset.labels[indices], indices, job.seeds]))
                yield Batch(upload(images, self.device).permute(0, 3, 1, 2), *upload(numbers, self.device))

    def _jobs(self, start: int, stop: int, size_at: Callable[[int], int] | None) -> Iterator[Job]:
        data = self._versions or self.dataset
        for step in range(start, stop):
            epoch, place = divmod(step, len(self))
            if step == start or not place:
                order = epoch_order(self.dataset, self.samples, self.seed, epoch, self.shuffle, self.balanced)
            indices, seeds = (part[place * self.batch_size :][: self.batch_size] for part in order)
            if self._versions:
                indices = self._versions.choose(indices, seeds)
            own = share(len(indices), self.rank, self.world_size)
            indices, seeds = indices[own].repeat(self.crops), seeds[own]
            if self.crops > 1:
                seeds = derive(seeds[:, None], Stream.EXTRA_CROPS + np.arange(self.crops)).reshape(-1) & (2**63 - 1)
            size = size_at(step) if size_at else self.size
            shapes = np.stack([data.heights[indices], data.widths[indices]], 1)
            yield Job(epoch, indices, seeds, windows.draw(self.crop, shapes, size, seeds, self.flip), size)


def _checked_subset(subset: Sequence[int] | np.ndarray, count: int) -> np.ndarray:
    samples = np.asarray(subset)
    if (
        samples.ndim != 1
        or samples.dtype.kind not in "iu"
        or not len(samples)
        or not 0 <= samples.min() <= samples.max() < count
    ):
        raise CgfastError(f"subset must be a list of at least one sample number, each from 0 to {count - 1}")
    return samples.astype(np.int64)
