"""`cgfast train`: join the ranks, take the run's folder, and train one run or one a fold."""

from pathlib import Path
from typing import Any

import torch

from cgfast.errors import CgfastError
from cgfast.runs.config import Config
from cgfast.runs.folder import RunFolder
from cgfast.train.folds import cross_validate
from cgfast.train.ranks import join
from cgfast.train.run import Run
from cgfast.train.selection import open_parts
from cgfast.train.start import Start


def train(config: Config) -> dict[str, Any] | None:
    """The latest metrics, or the results of the folds; None on every rank but the first."""
    if not config.out:
        raise CgfastError("--out is required")
    folder = RunFolder(Path(config.out))
    if config.overwrite and config.init and Path(config.init).resolve().is_relative_to(folder.path.resolve()):
        raise CgfastError("--overwrite would discard the weights that --init names; choose another --out")
    with join(config.device) as ranks, ranks.holding(folder.locked()):
        parts, start = open_parts(config), Start.of(config)
        try:
            if config.folds or config.hold_out:
                results = cross_validate(config, folder, ranks, start, *parts)
            else:
                results = Run(config, folder, ranks, start, *parts).execute()
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
                raise CgfastError(
                    f"out of memory on {ranks.device}; --accumulate {2 * config.accumulate} halves what a step needs "
                    "and keeps the batch, and the same --out carries on"
                ) from error
            raise
    return results if ranks.leads else None
