"""The rules that keep what is in a run's folder safe."""

import os
from contextlib import suppress

from cgfast.errors import CgfastError
from cgfast.log import log
from cgfast.runs.checkpoint import Checkpoint, load_checkpoint
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import has_card, read_card
from cgfast.runs.record import Identity, Record, differences, read_record, write_record
from cgfast.runs.stored import DamagedError
from cgfast.train.ranks import Ranks
from cgfast.train.recording import readable
from cgfast.train.version_1 import identity_of_version_1

START_AGAIN = "start again by deleting the run (for a single run, `overwrite=True` does that)"


class OtherRunError(CgfastError):
    """The folder holds a run of other settings, data or starting weights."""


class Claim:
    """A run's right to its folder. Making one refuses a folder that holds something else, and writes nothing.

    Only rank 0 sees the folder, so nodes need no shared disk.
    """

    def __init__(
        self, folder: RunFolder, record: Record, ranks: Ranks, overwrite: bool = False, outer: "Claim | None" = None
    ) -> None:
        """`outer` is that of the cross-validation of which this is a fold."""
        if any("\ud800" <= character <= "\udfff" for character in str(folder.path)):
            raise CgfastError(
                f"TensorBoard cannot write in {folder.path}, whose name is not UTF-8; choose another `out`"
            )
        self.folder, self.record, self._ranks, self._outer = folder, record, ranks, outer
        self._is_taken = False
        self.carries_on: bool = False
        if outer is None or outer.carries_on:
            self.carries_on = ranks.from_leader(lambda: _carries_on(folder, record.resolved.identity, overwrite))

    def take(self) -> None:
        """On rank 0, once the run has shown that it can learn: discard any run that it replaces."""
        if self._is_taken:
            return
        if self._outer:
            self._outer.take()
        self.folder.remove_abandoned()
        if not self.carries_on:
            self.folder.clear()
        write_record(self.folder.config, self.record)
        self._is_taken = True

    def is_finished(self, needs_calibration: bool) -> bool:
        return self.carries_on and self._ranks.from_leader(lambda: _is_finished(self.folder, needs_calibration))

    def is_paused(self) -> bool:
        """Once the run has saved its model."""
        return self._ranks.from_leader(lambda: read_card(self.folder.model).is_paused)

    def checkpoint(self) -> Checkpoint | None:
        if not self.carries_on:
            return None
        return self._ranks.from_leader(lambda: _checkpoint(self.folder, self.record.resolved.identity))


def stored_identity(record: Record, now: Identity) -> Identity:
    return identity_of_version_1(record, now) if record.version == 1 else record.resolved.identity


def _carries_on(folder: RunFolder, now: Identity, overwrite: bool) -> bool:
    if not folder.own_files():
        return False
    before: Identity | None
    try:
        before = stored_identity(read_record(folder.config), now)
    except (CgfastError, FileNotFoundError) as error:
        before = _identity_without_config(folder, now)
        if before is None and not _is_a_run(folder):
            raise CgfastError(
                f"{folder.path} holds files that a run would replace, but is not a run; choose another `out`"
            ) from error
        problem = error if isinstance(error, CgfastError) else f"{folder.config} is missing"
        if before is None and not overwrite:
            raise CgfastError(f"{problem}; restore it, or {START_AGAIN}") from error
        log.warning(f"{problem}; going by the run's other files")

    changes = _changes(before or {}, now)
    # A restarted job has the same arguments, but `overwrite` meant the run before it.
    is_restarted = any(os.environ.get(f"{name}_RESTART_COUNT", "0") != "0" for name in ("TORCHELASTIC", "SLURM"))
    if overwrite and (changes or not is_restarted):
        return False
    if not (folder.checkpoint.exists() or folder.model.exists() or folder.folds()):
        return False
    if changes:
        raise OtherRunError(
            f"{folder.path} holds a different run ({'; '.join(changes)}). "
            "Use the same settings to carry on, choose another `out`, or discard it with `overwrite=True`"
        )
    return True


def _changes(before: Identity, now: Identity) -> list[str]:
    def change(name: str) -> str:
        if name in ("task", "augment"):
            return f"`{name}` was another: {readable(before).get(name) or 'none'}"
        return f"`{name}` was {before.get(name)}, now {now.get(name)}"

    return list(map(change, differences(before, now)))


def _identity_without_config(folder: RunFolder, now: Identity) -> Identity | None:
    """The model and the checkpoint each hold a copy. The folds of a cross-validation answer for themselves."""
    with suppress(CgfastError, FileNotFoundError):
        return read_card(folder.model).identity
    with suppress(CgfastError, FileNotFoundError):
        return load_checkpoint(folder.checkpoint).identity
    for fold in folder.folds():
        with suppress(CgfastError):
            of_fold = stored_identity(read_record(fold.config), now)
            return now | {name: of_fold.get(name) for name in ("stage", "folds", "group_by", "hold_out")}
    return None


def _is_a_run(folder: RunFolder) -> bool:
    """Other tools write a config.json and a model.safetensors too, and a baseline has no config."""
    if not folder.config.exists():
        return False
    with suppress(CgfastError, FileNotFoundError):
        return bool(load_checkpoint(folder.checkpoint))
    has_our_metrics = folder.metrics.is_file() and b'"data_wait_share"' in folder.metrics.read_bytes()
    return has_our_metrics or folder.seen.exists() or (folder.model.exists() and has_card(folder.model))


def _is_finished(folder: RunFolder, needs_calibration: bool) -> bool:
    if not folder.model.exists():
        return False
    try:
        card = read_card(folder.model)
    except DamagedError as error:
        if not folder.checkpoint.exists():
            raise CgfastError(f"{error}; {START_AGAIN}") from error
        log.warning(f"{error}; going on from the checkpoint")
        return False
    if card.is_paused and not folder.checkpoint.exists():
        raise CgfastError(f"{folder.path} is paused, but its checkpoint is missing; restore it, or {START_AGAIN}")
    return not card.is_paused and (card.temperature is not None or not needs_calibration)


def _checkpoint(folder: RunFolder, now: Identity) -> Checkpoint | None:
    if not folder.checkpoint.exists():
        return None
    try:
        checkpoint = load_checkpoint(folder.checkpoint)
    except DamagedError as error:
        raise CgfastError(f"{error}; restore it, or {START_AGAIN}") from error
    if changes := _changes(checkpoint.identity or now, now):
        raise CgfastError(f"{folder.checkpoint} is another run's ({'; '.join(changes)}); restore it, or {START_AGAIN}")
    return checkpoint
