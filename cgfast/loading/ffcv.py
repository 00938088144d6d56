"""FFCV as a back end: it reads our samples in our order, but places and resizes the crops its own way."""

from collections.abc import Generator, Iterator
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np
import torch

from cgfast.data.dataset import Dataset
from cgfast.data.store.mapped import MappedFile
from cgfast.errors import CgfastError, require
from cgfast.loading.jobs import Job
from cgfast.loading.windows import CENTER_SHARE, FLIP
from cgfast.machine import memory_bytes

INSTALL = (
    "apt install libturbojpeg0-dev libopencv-dev pkg-config && pip install --no-deps ffcv && "
    "pip install assertpy fastargs opencv-python-headless pytorch-pfn-extras terminaltables tqdm"
)
BATCHES_AHEAD = 3


def check_buffers(data: Dataset, batch_size: int) -> None:
    """FFCV gives every slot of every batch in flight room for the widest image at the tallest image's height."""
    needed = (BATCHES_AHEAD + 2) * batch_size * 3 * int(data.widths.max()) * int(data.heights.max())
    if torch.cuda.is_available():  # it then pins them, and torch rounds pinned memory up to a power of two
        needed = 1 << (needed - 1).bit_length()
    if needed > memory_bytes():
        raise CgfastError(
            f"FFCV would need {needed / 1e9:,.0f} GB of buffers for {data.name}, whose largest image is "
            f"{data.paths[(data.widths * data.heights).argmax()]}; use the loader cgfast, or convert with `short_side`"
        )


def decoder(crop: str, size: int) -> Any:
    decoders = import_module("ffcv.fields.rgb_image")
    if crop == "center":
        return decoders.CenterCropRGBImageDecoder((size, size), CENTER_SHARE)

    def native_box(height: int, width: int, scale: Any, ratio: Any) -> tuple[int, ...]:
        return np.random.randint(0, height - size + 1), np.random.randint(0, width - size + 1), size, size

    def whole_box(height: int, width: int, scale: Any, ratio: Any) -> tuple[int, ...]:
        return 0, 0, height, width

    box = {"native": native_box, "whole": whole_box}.get(crop)
    overrides = {"get_crop_generator": property(lambda _: box)} if box else {}
    return type("Decoder", (decoders.RandomResizedCropRGBImageDecoder,), overrides)((size, size))


def _one_pass(ffcv: Any, loader: Any, order: np.ndarray, device: torch.device) -> Any:
    class Pass(ffcv.loader.epoch_iterator.EpochIterator):
        def run(self) -> None:
            if device.type == "cuda":  # a new thread starts on GPU 0, and would make a context there
                torch.cuda.set_device(device)
            super().run()

    return Pass(loader, order)


class Ffcv:
    def __init__(self, data: Dataset, crop: str, most_crops: int, device: torch.device, threads: int) -> None:
        store = data.stores[0]
        if len(data.stores) > 1 or not isinstance(store, MappedFile) or store.path.suffix == ".tar" or data.pending:
            raise CgfastError(f"FFCV reads one .beton file as it is stored, which {data.name} is not")
        check_buffers(data, most_crops)
        self._ffcv = require("ffcv", INSTALL)
        self._path, self._crop, self._most_crops, self._threads = str(store.path), crop, most_crops, threads
        self._device, self._integrity = device, data.integrity
        self._loaders: dict[int, Any] = {}

    def _loader(self, size: int) -> Any:
        if size not in self._loaders:
            fields = self._ffcv.reader.Reader(self._path).handlers
            pipelines = {
                name: [decoder(self._crop, size)] if isinstance(field, self._ffcv.fields.RGBImageField) else None
                for name, field in fields.items()
            }
            self._loaders[size] = self._ffcv.Loader(
                self._path, self._most_crops, self._threads, pipelines=pipelines, batches_ahead=BATCHES_AHEAD
            )
        return self._loaders[size]

    def run(self, jobs: Iterator[Job]) -> Generator[tuple[Job, torch.Tensor], None, None]:
        # FFCV takes a whole pass of equal batches at a time.
        for (_, count, size), run in groupby(jobs, lambda job: (job.epoch, len(job.indices), job.size)):
            equal = list(run)
            if not count:
                yield from ((job, torch.empty((0, size, size, 3), dtype=torch.uint8)) for job in equal)
                continue
            loader = self._loader(size)
            loader.batch_size = count
            order = np.concatenate([job.indices for job in equal]).astype(np.uint64)
            batches = _one_pass(self._ffcv, loader, order, self._device)
            try:
                for job, (reused,) in zip(equal, batches, strict=True):
                    self._integrity.confirm_all(job.indices)
                    images, flipped = torch.from_numpy(reused.copy()), torch.from_numpy(job.windows[:, FLIP] != 0)
                    images[flipped] = images[flipped].flip(2)
                    yield job, images
            finally:
                batches.close()
            batches.join()
            del batches  # its buffers must be free before the next pass takes its own
