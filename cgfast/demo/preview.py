"""An image as a task or a chain changes it, with the statistics of figures 2 to 4 of Wang (2023)."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.figure import Figure

from cgfast.data.decode import decode
from cgfast.data.reading import read_file
from cgfast.errors import BadImageError, CgfastError, check_choice
from cgfast.files import atomic, check_new
from cgfast.manipulations.arrays import NumpyArrays
from cgfast.manipulations.augment import Augment
from cgfast.manipulations.definitions import Manipulation
from cgfast.manipulations.description import as_task, chain_or_none, is_left_alone
from cgfast.manipulations.task import PretextTask
from cgfast.runs.model_file import model_path, read_card
from cgfast.seeds import sample_seeds
from cgfast.text import printable

MAX_SIDE = 1024  # larger images are cropped: resizing would change the statistics on show
COLUMNS = 9


class Panel(NamedTuple):
    title: list[str]
    """Its lines."""
    image: torch.Tensor
    """uint8, 1 x 3 x H x W."""


def co_occurrences(channel: np.ndarray) -> np.ndarray:
    """256 x 256: how often each level has each other level as its right-hand neighbour."""
    return np.bincount((256 * channel[:, :-1].astype(np.int64) + channel[:, 1:]).ravel(), minlength=256**2).reshape(
        256, 256
    )


def task_and_chain(task: Any, augment: Any, run: Path | None) -> tuple[PretextTask | None, Augment | None]:
    """Those that are given, or else the run's. With none of the three, the paper's task."""
    if run:
        card = read_card(model_path(run))
        task, augment = card.task if task is None else task, card.augment if augment is None else augment
    chain = chain_or_none(augment)
    if task is not None:
        return as_task(task), chain
    if run and not chain:
        raise CgfastError(f"{run} has neither a task of manipulations nor a chain to show")
    return None if chain else PretextTask(), chain


def write_preview(
    path: Path, out: Path, task: PretextTask | None, augment: Augment | None, seed: int, overwrite: bool = False
) -> None:
    check_new(out, overwrite)
    check_choice("type of picture", out.suffix.lower(), (".png", ".jpg", ".pdf", ".svg"))
    image = _read_centre(path)
    bands = list(batched(class_panels(task, image, seed), COLUMNS)) if task else []
    if augment:
        bands.append(tuple(chain_panels(augment, image, seed)))
    with rc_context({"text.parse_math": False}), atomic(out) as partial:
        _draw(bands).savefig(partial, format=out.suffix.lower()[1:], dpi=110)


def class_panels(task: PretextTask, image: torch.Tensor, seed: int) -> Iterator[Panel]:
    for label, plan in enumerate(task.each_class(torch.from_numpy(sample_seeds(seed, 0, np.arange(1))))):
        name = task.classes[label]
        first, *others = task.manipulations[name]
        values = "" if others else _values_text(first, plan.params[0].tolist())
        yield Panel([f"{label}: {name}", values], task.apply(image, plan))


def chain_panels(augment: Augment, image: torch.Tensor, seed: int) -> Iterator[Panel]:
    """The image as it is, and a band's worth of draws."""
    yield Panel(["before the chain"], image)
    for number, seeds in enumerate(sample_seeds(seed, 0, np.arange(COLUMNS - 1))[:, None], 1):
        done = []
        for link, step in zip(augment.links, augment.planner.draw(NumpyArrays(), seeds), strict=True):
            if choice := int(step.numbers[0]):
                chosen = link.manipulations[choice - 1]
                done.append(f"{chosen.name} {_values_text(chosen, step.params[0].tolist())}".strip())
        yield Panel([f"draw {number}", *(done or ["unchanged"])], augment(image, torch.from_numpy(seeds)))


def _values_text(manipulation: Manipulation, values: list[float]) -> str:
    return ", ".join(
        parameter.words[int(value)] if parameter.words else f"{parameter.name} {value:.3g}"
        for parameter, value in zip(manipulation.parameters, values, strict=False)
        if not is_left_alone(manipulation.name, parameter.name, parameter.range)
    )


def _read_centre(path: Path) -> torch.Tensor:
    try:
        pixels = decode(read_file(path)).pixels
    except BadImageError as error:
        raise CgfastError(f"{path}: {error}") from error
    top, left = (max(0, side - MAX_SIDE) // 2 for side in pixels.shape[:2])
    return torch.from_numpy(pixels[None, top : top + MAX_SIDE, left : left + MAX_SIDE]).permute(0, 3, 1, 2)


def _draw(bands: list[tuple[Panel, ...]]) -> Figure:
    columns = max(map(len, bands))
    title_lines = sum(max(len(panel.title) for panel in band) for band in bands)
    figure = Figure(figsize=(2.2 * columns + 0.5, 6.1 * len(bands) + 0.15 * title_lines), layout="constrained")
    grid = figure.add_gridspec(3 * len(bands), columns, height_ratios=[1, 0.7, 1] * len(bands))
    for band, panels in enumerate(bands):
        for column, panel in enumerate(panels):
            changed = panel.image[0].permute(1, 2, 0).numpy()
            picture, histogram, pairs = (figure.add_subplot(grid[3 * band + row, column]) for row in range(3))
            picture.imshow(changed)
            picture.set_title("\n".join(map(printable, panel.title)), fontsize=9)
            picture.set_axis_off()
            counts = np.bincount(changed[..., 1].ravel(), minlength=256)
            histogram.vlines(range(256), 0, counts, color="tab:green", linewidth=0.8)
            histogram.set_ylim(0, 1.1 * counts[1:-1].max(initial=1))  # clipped pixels would flatten the rest
            pairs.imshow(np.log1p(co_occurrences(changed[..., 1])), origin="lower", cmap="magma")
            for axes, title in ((histogram, "green histogram"), (pairs, "neighbour co-occurrences (log)")):
                axes.set(xticks=(0, 128, 255), yticks=(), ylabel="" if column else title)
    return figure
