"""seen.npz: a model's training history."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cgfast.data.leaks import ImageSet, TrainingHistory, group_hashes
from cgfast.errors import CgfastError
from cgfast.log import log
from cgfast.models.importing import is_published
from cgfast.runs.arrays import Arrays, load_checked, save_checked
from cgfast.runs.backbone import SCRATCH, Backbone
from cgfast.runs.card import Card, HistoryNote
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import has_card, model_path, read_card
from cgfast.runs.record import read_record
from cgfast.runs.stored import VERSION

MOST_ANCESTORS = 8  # that are followed in format 1, where overwritten runs could form a loop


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
    return HistoryNote(save_checked(folder.seen, arrays), history.may_hold_labels)


def read_history(folder: RunFolder, card: Card, ancestors: int = MOST_ANCESTORS) -> TrainingHistory:
    """Raises if the file is missing, damaged or another model's."""
    checksum = card.history.checksum if card.history else None
    arrays = load_checked(folder.seen, ("digests", "groups", "validation_digests"), checksum)
    if "is_complete" not in arrays:
        return _of_version_1(arrays, card, _inheritance_of_version_1(folder, ancestors))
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
        log.warning(f"{error}, so no test image can be shown to be new to what is trained from this model")
        return TrainingHistory(is_complete=False)


def _may_hold_labels(folder: RunFolder, card: Card) -> bool:
    if card.history:
        return card.history.may_hold_labels
    inherited = _inheritance_of_version_1(folder, MOST_ANCESTORS)
    return card.used_labels or inherited is None or inherited.may_hold_labels


def _of_version_1(arrays: Arrays, card: Card, inherited: TrainingHistory | None) -> TrainingHistory:
    """That format names the groups. A pretext run mixed what it inherited with its photos, and passed on neither."""
    images = ImageSet(arrays["digests"], group_hashes(arrays["groups"].tolist()))
    history = replace(inherited or TrainingHistory(), validation=ImageSet(arrays["validation_digests"]))
    if card.used_labels or inherited is None:
        return replace(history, labelled=history.labelled | images)
    return replace(history, unlabelled=history.unlabelled | images)


def _inheritance_of_version_1(folder: RunFolder, ancestors: int) -> TrainingHistory | None:
    """The history of the weights that the run started from; None if they cannot be found."""
    with suppress(CgfastError, OSError):
        init = str(read_record(folder.config).settings.get("init"))
        if init == SCRATCH or is_published(init) or not has_card(path := model_path(Path(init))):
            return TrainingHistory()
        if ancestors:
            return read_history(RunFolder(path.parent), read_card(path), ancestors - 1)
    return None
