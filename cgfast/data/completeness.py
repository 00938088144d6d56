"""Refusing to make a dataset from a source of which much is missing."""

from cgfast.data.formats.recognise import has_image_name
from cgfast.data.ingest import Ingested
from cgfast.data.sources.entries import Kind
from cgfast.errors import CgfastError

SKIPPED_FILES, SKIPPED_SHARE = 5, 0.1  # more than the two together is a fault of the source, not of some images


def incomplete(why: str) -> CgfastError:
    return CgfastError(f"{why}, so nothing was written. Mend the source, or add `allow_skipped=True` to do without")


def check_complete(part: Ingested, split: str) -> None:
    if not part.skipped:
        return
    labels = {entry.label for entry in part.entries}
    for entry, reason in part.skipped:
        if entry.label and entry.label not in labels:
            where = f" in {split}" if split else ""
            raise incomplete(f"no image of the class {entry.label}{where} can be read ({entry.path}: {reason})")
    stems = {entry.path.rpartition(".")[0] for entry in part.entries}
    lost = [
        (entry, reason)
        for entry, reason in part.skipped
        # A camera's raw file beside its JPEG is no loss.
        if entry.kind is Kind.IMAGE or (has_image_name(entry.path) and entry.path.rpartition(".")[0] not in stems)
    ]
    total = len(part.entries) + len(lost)
    if len(lost) > SKIPPED_FILES + SKIPPED_SHARE * total or len(lost) > max(SKIPPED_FILES, total / 2):
        raise incomplete(f"{len(lost):,} of {total:,} images cannot be read ({lost[0][0].path}: {lost[0][1]})")
