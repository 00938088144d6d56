"""seen.npz: a model's training history, tied to its card by a checksum."""

import numpy as np

from cgfast.data.leaks import ImageSet, TrainingHistory, group_hashes
from cgfast.data.store.catalog import checksum
from cgfast.errors import CgfastError
from cgfast.files import load_arrays, save_arrays
from cgfast.log import log
from cgfast.models.network import TIMM
from cgfast.runs.backbone import SCRATCH, Backbone
from cgfast.runs.card import Card, HistoryNote
from cgfast.runs.folder import RunFolder
from cgfast.runs.record import read_record
from cgfast.runs.stored import VERSION, DamagedError

Arrays = dict[str, np.ndarray]


def save_history(folder: RunFolder, history: TrainingHistory) -> HistoryNote:
    arrays = {
        "version": np.array(VERSION),
        "digests": history.labelled.digests,
        "groups": history.labelled.groups,
        "unlabelled_digests": history.unlabelled.digests,
        "unlabelled_groups": history.unlabelled.groups,
        "validation_digests": history.validation.digests,
        "is_complete": np.array(history.is_complete),
    }
    save_arrays(folder.seen, **arrays)
    return HistoryNote(_checksum(arrays), history.may_hold_labels)


def read_history(folder: RunFolder, card: Card) -> TrainingHistory:
    """Raises if the file is missing, damaged or another model's."""
    if not folder.seen.is_file():
        raise CgfastError(f"{folder.seen}, the record of what the model was trained on, is missing")
    arrays = load_arrays(folder.seen)
    if card.history is None and "version" not in arrays:
        return _of_version_1(arrays, folder, card)
    # A paused model of format 1 gets a file of today's format a moment before it is itself replaced.
    if card.history and card.history.checksum != _checksum(arrays):
        raise CgfastError(f"{folder.seen} is not the record of what this model was trained on")
    return TrainingHistory(
        labelled=ImageSet(arrays["digests"], arrays["groups"]),
        unlabelled=ImageSet(arrays["unlabelled_digests"], arrays["unlabelled_groups"]),
        validation=ImageSet(arrays["validation_digests"]),
        is_complete=bool(arrays["is_complete"]),
    )


def inherited_history(backbone: Backbone) -> TrainingHistory:
    """What starting weights have been trained on. Of those that cgfast did not make, nothing can be known."""
    if backbone.origin is None:
        return TrainingHistory()
    folder, card = backbone.origin
    try:
        return read_history(folder, card)
    except CgfastError as error:
        if not _may_hold_labels(folder, card):
            return TrainingHistory()
        log.warning(f"{error}, so no test image can be shown to be new to what is trained from it")
        return TrainingHistory(is_complete=False)


def _checksum(arrays: Arrays) -> str:
    sums = [checksum(name.encode() + values.tobytes()) for name, values in sorted(arrays.items())]
    return f"{checksum(np.array(sums, np.uint64)):016x}"


def _of_version_1(arrays: Arrays, folder: RunFolder, card: Card) -> TrainingHistory:
    """That format names the groups, and does not keep a pretext run's photos apart from what it inherited."""
    if arrays.keys() != {"digests", "groups", "validation_digests"}:
        raise DamagedError(folder.seen, "it has other arrays")
    images = ImageSet(arrays["digests"], group_hashes(arrays["groups"].tolist()))
    validation = ImageSet(arrays["validation_digests"])
    if _may_hold_labels(folder, card):
        return TrainingHistory(labelled=images, validation=validation)
    return TrainingHistory(unlabelled=images, validation=validation)


def _may_hold_labels(folder: RunFolder, card: Card) -> bool:
    if card.history:
        return card.history.may_hold_labels
    if card.used_labels:
        return True
    try:
        init = str(read_record(folder.config).settings.get("init"))
    except (CgfastError, OSError):
        return True
    return init != SCRATCH and not init.startswith(TIMM)
