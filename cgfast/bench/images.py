"""The images that a benchmark runs on, as plain files that every peer can read."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from cgfast.data.dataset import JPEG
from cgfast.data.opening import open_dataset
from cgfast.errors import CgfastError
from cgfast.seeds import permutation

GENERATED = 64


def generated_image(seed: int, height: int = 375, width: int = 500) -> Image.Image:
    """Noise with the falling spectrum of a photo, so that it compresses and decodes like one."""
    random = np.random.default_rng(seed)
    frequencies = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 0.004
    fields = np.fft.irfft2(np.fft.rfft2(random.standard_normal((3, height, width))) / frequencies**1.2, (height, width))
    colours = fields[0] + 0.3 * fields
    return Image.fromarray((128 + 50 * colours / colours.std()).clip(0, 255).astype(np.uint8).transpose(1, 2, 0))


@contextmanager
def scratch_images(data: Path | None, most: int, least_side: int = 1) -> Iterator[tuple[Path, list[Path]]]:
    """A scratch folder, and in its images/ up to `most` of the user's images. JPEGs keep their bytes."""
    with tempfile.TemporaryDirectory(prefix="cgfast-bench-") as name:
        folder = Path(name) / "images"
        folder.mkdir()
        if data is None:
            for number in range(min(most, GENERATED)):
                generated_image(number, max(375, least_side), max(500, least_side)).save(
                    folder / f"{number:06}.jpg", quality=92
                )
        else:
            dataset = open_dataset(data, "train")
            order = permutation(len(dataset), seed=0)
            chosen = order[np.minimum(dataset.widths, dataset.heights)[order] >= least_side][:most]
            if not len(chosen):
                raise CgfastError(f"{data} has no image as large as the crop of {least_side} px; lower `size`")
            for number, index in enumerate(chosen):
                if dataset.samples["mode"][index] == JPEG:
                    (folder / f"{number:06}.jpg").write_bytes(dataset.stored(index).tobytes())
                else:
                    Image.fromarray(dataset.image(index)).save(folder / f"{number:06}.png", compress_level=1)
        yield Path(name), sorted(folder.iterdir())
