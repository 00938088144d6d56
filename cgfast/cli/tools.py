"""cgfast preview, cgfast demo and cgfast bench."""

import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from cgfast.bench.settings import Settings
from cgfast.cli.terminal import show, show_json
from cgfast.flags import Switch, unset
from cgfast.keywords import rechecked


@dataclass(frozen=True)
class Preview:
    image: Annotated[Path, Positional, arg(metavar="IMAGE")]
    """An image file."""
    out: Annotated[Path | None, unset()] = None
    """By default IMAGE's name with -preview.png, in this folder."""
    task: Annotated[str | None, unset("TEXT")] = None
    """Show each class of a preset, or of manipulations joined by commas (paper, if nothing else is asked for)."""
    augment: Annotated[str | None, unset("TEXT")] = None
    """Show some draws of a chain, such as "gaussian(sigma=(0, 3), p=0.5), jpeg(p=0.5)"."""
    of_run: Annotated[Path | None, arg(name="run", metavar="RUN", help_behavior_hint="")] = None
    """Show the task and the chain that this run was trained with."""
    seed: Annotated[int, arg(metavar="N")] = 0
    """Draws the parameters."""
    overwrite: Switch = False
    """Replace the picture."""

    def run(self) -> None:
        from cgfast.demo.preview import task_and_chain, write_preview

        out = self.out or Path(f"{self.image.stem}-preview.png")
        task, augment = task_and_chain(self.task, self.augment, self.of_run)
        write_preview(self.image, out, task, augment, self.seed, self.overwrite)
        show(f"wrote {out}")


@dataclass(frozen=True)
class Demo:
    out: Path = Path("cgfast-demo")
    """A folder to work in."""
    quick: Switch = False
    """A fraction of the images and steps: only shows that everything runs."""

    def run(self) -> int:
        from cgfast.demo import tour
        from cgfast.demo.images import write_images

        folder, scenes = tour.free_folder(self.out), 8 if self.quick else 32
        show(f"# Cutting up ten photos and rendering {scenes} scenes with Mitsuba")
        write_images(folder, scenes)
        show(f"$ cd {shlex.quote(str(folder))}")
        for title, line in tour.steps(self.quick):
            print(f"\n# {title}\n$ {line}", flush=True)
            if exit_code := tour.run_step(line, folder):
                return exit_code
        print("\nThat accuracy is a toy's: ten photos and one renderer say nothing about real detection.")
        show(f"See {folder / 'report.html'}, {folder / 'preview.png'} and {folder / 'runs/pre/curves.png'}.")
        return 0


@dataclass(frozen=True)
class Bench:
    suite: Positional[Literal["convert", "loader", "manipulations", "train"]]
    """What to time."""
    timing: Settings
    json: Switch = False
    """Print one JSON object."""

    def run(self) -> None:
        from cgfast.bench.timing import as_text

        settings = rechecked(self.timing)
        with redirect_stdout(sys.stderr):  # some peers print
            results = import_module(f"cgfast.bench.{self.suite}").run(settings)
        if self.json:
            show_json(results)
        else:
            print(as_text(results))
