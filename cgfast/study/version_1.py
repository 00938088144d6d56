"""Studies of format 1, whose folders have no saved identity: only their names tell which settings they had."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cgfast.data.store.catalog import checksum
from cgfast.errors import CgfastError
from cgfast.runs.folder import RunFolder
from cgfast.runs.record import differences, read_record
from cgfast.study.jobs import numerics_of
from cgfast.study.shelf import slug
from cgfast.train.claim import stored_identity
from cgfast.train.plan import Plan
from cgfast.train.recording import identity_of
from cgfast.train.version_1 import FIXED_SETTINGS


def folder_name(title: str, settings: dict[str, Any], *inputs: Any) -> str:
    flags = {
        name if name == "stage" else "--" + name.replace("_", "-"): settings.get(name, default)
        for name, default in FIXED_SETTINGS.items()
        if name != "orders" or name in settings
    }
    return f"{slug(title)}-{checksum(json.dumps((flags, *inputs)).encode()):016x}"


def runs_agree(folders: Sequence[Path], plans: Sequence[Plan]) -> bool:
    """The name leaves out accumulation, precision and the loader, but each run that has started records them."""
    return all(_run_agrees(RunFolder(folder), plan) for folder, plan in zip(folders, plans, strict=True))


def _run_agrees(folder: RunFolder, plan: Plan) -> bool:
    try:
        record = read_record(folder.config)
    except (CgfastError, OSError):
        return True
    now = identity_of(plan)
    # The name vouches for the starting weights, which a plan does not know until its pretraining has run.
    is_same_run = set(differences(stored_identity(record, now), now)) <= {"init"}
    return is_same_run and all(record.settings.get(name) == value for name, value in numerics_of(plan).items())
