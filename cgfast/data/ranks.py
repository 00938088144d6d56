"""Doing a piece of work once, though every process that torchrun started on a machine asks for it.

They meet at a lock and not at a barrier, so nothing hangs when just one of them asks.
"""

import json
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any

from cgfast.files import locked, write_text
from cgfast.keywords import checked

_FOREVER = -1
_times_asked: Counter[str] = Counter()


def _job_folder() -> Path | None:
    """torchrun makes a new folder for each attempt at a job, and names attempt_N/RANK/error.json in it."""
    folder = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parent.parent
    return folder if folder.name.startswith("attempt_") and folder.is_dir() else None


def once_for_all_ranks[T](request: str, work: Callable[[], T], kind: type[T]) -> T:
    """The first to make a request does the work, and the others wait for its result, a dataclass of that kind."""
    folder = _job_folder()
    if folder is None:
        return work()
    _times_asked[request] += 1
    result = folder / f"cgfast-{sha256(ascii(request).encode()).hexdigest()}-{_times_asked[request]}.json"
    with locked(result, _FOREVER):
        if not result.exists():
            done: Any = work()
            write_text(result, json.dumps(asdict(done), default=os.fspath))
    return checked(result.name, json.loads(result.read_text()), kind)
