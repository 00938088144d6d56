"""An image in every class of a task, with the statistics of figures 2 to 4 of Wang (2023)."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from cgfast.data.decode import decode
from cgfast.data.reading import read_file
from cgfast.errors import BadImageError, CgfastError, check_choice
from cgfast.files import atomic, check_new
from cgfast.manipulations.task import PretextTask
from cgfast.seeds import sample_seeds

MAX_SIDE = 1024  # larger images are cropped: resizing would change the statistics on show
COLUMNS = 9


def co_occurrences(channel: np.ndarray) -> np.ndarray:
    """256 x 256: how often each level has each other level as its right-hand neighbour."""
    return np.bincount((256 * channel[:, :-1].astype(np.int64) + channel[:, 1:]).ravel(), minlength=256**2).reshape(
        256, 256
    )


def write_preview(path: Path, out: Path, task_name: str, seed: int, overwrite: bool = False) -> None:
    check_new(out, overwrite)
    check_choice("type of picture", out.suffix.lower(), (".png", ".jpg", ".pdf", ".svg"))
    try:
        pixels = decode(read_file(path)).pixels
    except BadImageError as error:
        raise CgfastError(f"{path}: {error}") from error
    top, left = (max(0, side - MAX_SIDE) // 2 for side in pixels.shape[:2])
    image = torch.from_numpy(pixels[None, top : top + MAX_SIDE, left : left + MAX_SIDE]).permute(0, 3, 1, 2)
    task = PretextTask(task_name)
    columns, bands = min(COLUMNS, len(task.classes)), -(-len(task.classes) // COLUMNS)
    figure = Figure(figsize=(2.2 * columns + 0.5, 6.4 * bands), layout="constrained")
    grid = figure.add_gridspec(3 * bands, columns, height_ratios=[1, 0.7, 1] * bands)

    for label, plan in enumerate(task.each_class(torch.from_numpy(sample_seeds(seed, 0, np.arange(1))))):
        changed = task.apply(image, plan)[0].permute(1, 2, 0).numpy()
        band, column = divmod(label, COLUMNS)
        picture, histogram, pairs = (figure.add_subplot(grid[3 * band + row, column]) for row in range(3))
        variants = task.manipulations[task.classes[label]]
        named = zip(variants[0].parameters if len(variants) == 1 else (), plan.params[0].tolist(), strict=False)
        values = ", ".join(f"{parameter.name} {value:.2g}" for parameter, value in named)
        picture.imshow(changed)
        picture.set_title(f"{label}: {task.classes[label]}\n{values}", fontsize=9)
        picture.set_axis_off()
        counts = np.bincount(changed[..., 1].ravel(), minlength=256)
        histogram.vlines(range(256), 0, counts, color="tab:green", linewidth=0.8)
        histogram.set_ylim(0, 1.1 * counts[1:-1].max(initial=1))  # clipped pixels at the ends would flatten the rest
        pairs.imshow(np.log1p(co_occurrences(changed[..., 1])), origin="lower", cmap="magma")
        for axes, title in ((histogram, "green histogram"), (pairs, "neighbour co-occurrences (log)")):
            axes.set(xticks=(0, 128, 255), yticks=(), ylabel="" if column else title)
    with atomic(out) as partial:
        figure.savefig(partial, format=out.suffix.lower()[1:], dpi=110)
