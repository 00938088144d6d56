"""A run's folder, and the rules that keep what is in it safe."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from cgfast.errors import CgfastError
from cgfast.files import atomic, remove_abandoned, write_json
from cgfast.models.importing import load_safely
from cgfast.outputs import CURVES, MODEL
from cgfast.runs.config import VERSION, Config, check_version, read_json
from cgfast.runs.model_file import read_card


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config, self.model, self.checkpoint = path / "config.json", path / MODEL, path / "checkpoint.pt"
        self.metrics, self.tensorboard, self.curves = path / "metrics.jsonl", path / "tensorboard", path / CURVES
        self.seen = path / "seen.npz"
        """Digests and groups of the training images, so that `evaluate` can refuse them."""
        self.validation = path / "validation.npz"
        """Probabilities and labels of the validation images, for thresholds."""
        self.results = path / "results.json"

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Keep a second command out, or make it wait. The system frees the lock when this process dies."""
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError as error:
                raise CgfastError(f"another process is training in {self.path}") from error
            except OSError:
                pass  # some cluster file systems have no locks
            yield
        finally:
            os.close(descriptor)
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()  # only if nothing was written

    def claim(self, config: Config, inputs: dict[str, Any], facts: dict[str, Any]) -> None:
        """Start a run here, or carry on the one that is here. `inputs` identifies the data and weights."""
        for each in self._own_files():
            remove_abandoned(each)
        if not self.carries_on(config, inputs):
            self._clear()
        elif self.is_finished():
            return
        write_json(self.config, {"version": VERSION, **config.settings(), "resolved": {"inputs": inputs, **facts}})

    def carries_on(self, config: Config, inputs: dict[str, Any]) -> bool:
        """Whether this run would keep what is here. Refuses a folder that holds something else, and writes nothing."""
        saved = read_json(self.config) if self.config.is_file() else {}
        if "resolved" not in saved:
            if any(each.exists() for each in self._own_files()):
                raise CgfastError(
                    f"{self.path} holds files that a run would replace, but is not a run; choose another --out"
                )
            return False
        resolved = saved.pop("resolved")
        # A restarted job has the same arguments, but --overwrite meant the run before it.
        restarted = any(os.environ.get(f"{name}_RESTART_COUNT", "0") != "0" for name in ("TORCHELASTIC", "SLURM"))
        before, now = Config(**saved).fixed() | resolved["inputs"], config.fixed() | inputs
        if config.overwrite and not (restarted and before == now):
            return False
        if not (self.checkpoint.exists() or self.model.exists() or self._inner_runs()):
            return False
        self._check_same(before, now)
        return True

    def saved_inputs(self) -> dict[str, Any]:
        return read_json(self.config).get("resolved", {}).get("inputs", {}) if self.config.is_file() else {}

    def _check_same(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        if changes := [
            f"{key} was {before.get(key)}, now {value}" for key, value in now.items() if before.get(key) != value
        ]:
            raise CgfastError(
                f"{self.path} holds a different run ({'; '.join(changes)}). "
                "Use the same settings to carry on, choose another --out, or discard it with --overwrite"
            )

    def _inner_runs(self) -> list[Path]:
        return [each.parent for each in self.path.glob("fold-*/config.json")]

    def _own_files(self) -> list[Path]:
        # The model goes first and the config last, so that a kill in between leaves no run that looks whole.
        files = self.model, self.checkpoint, self.metrics, self.curves, self.seen, self.validation, self.results
        return [*files, self.tensorboard, *self._inner_runs(), self.config]

    def _clear(self) -> None:
        for each in self._own_files():
            shutil.rmtree(each) if each.is_dir() else each.unlink(missing_ok=True)

    def is_finished(self) -> bool:
        """Whether the model is of the last step and, if it has validation images to be calibrated on, has been."""
        card = read_card(self.model) if self.model.exists() else None
        if self.model.exists() and not card and not self.checkpoint.exists():
            raise CgfastError(f"{self.model} is damaged; train again with --overwrite")
        if card is None or card.step < card.steps:
            return False
        validates = read_json(self.config)["resolved"]["inputs"].get("--val-data")
        return card.temperature is not None or not (validates and card.used_labels)

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        with atomic(self.checkpoint) as partial, partial.open("wb") as file:
            try:
                torch.save({"version": VERSION, **state}, file)
            except RuntimeError as error:  # how torch reports a full disk
                raise OSError("the disk may be full") from error

    def load_checkpoint(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        state = load_safely(self.checkpoint)
        check_version(state.pop("version", None), self.checkpoint)
        return state
