"""`cgfast train`: join the ranks, take the run's folder, and train one run or one a fold."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from cgfast.errors import CgfastError, is_out_of_memory
from cgfast.files import check_writable
from cgfast.runs.config import Config
from cgfast.runs.folder import RunFolder
from cgfast.train.dry_run import DryRun, Work
from cgfast.train.folds import CrossValidation
from cgfast.train.ranks import Ranks, join
from cgfast.train.run import Run
from cgfast.train.selection import open_parts
from cgfast.train.start import Start


def train(config: Config) -> dict[str, Any] | None:
    """The latest metrics, or the results of the folds; None on every rank but the first."""
    folder = _folder(config)
    with join(config.device) as ranks, ranks.holding(folder.locked()):
        job = _job(config, folder, ranks)
        with _explaining_failures(config, ranks):
            results = job.execute()
    return results if ranks.leads else None


@contextmanager
def dry_run(config: Config) -> Iterator[tuple[DryRun, Ranks]]:
    """What `train` would do. It refuses what `train` would refuse, and writes nothing."""
    folder = _folder(config)
    with join(config.device) as ranks:
        ranks.from_leader(lambda: check_writable(folder.path))
        job = _job(config, folder, ranks)
        if isinstance(job, Run):
            works = [Work(job, ranks.from_leader(job.saved_step))]
        else:
            tests = [test for _, test in job.folds.values()]
            works = list(map(Work, job.runs, ranks.from_leader(job.saved_steps), tests))
        with _explaining_failures(config, ranks):
            yield DryRun(works), ranks


def _folder(config: Config) -> RunFolder:
    if not config.out:
        raise CgfastError("--out is required")
    folder = RunFolder(Path(config.out))
    if config.overwrite and config.init and Path(config.init).resolve().is_relative_to(folder.path.resolve()):
        raise CgfastError("--overwrite would discard the weights that --init names; choose another --out")
    return folder


def _job(config: Config, folder: RunFolder, ranks: Ranks) -> Run | CrossValidation:
    (data, validation), start = open_parts(config), Start.of(config)
    kind = CrossValidation if config.folds or config.hold_out else Run
    job = kind(config, folder, ranks, start, data, validation)
    if not config.overwrite and ranks.from_leader(lambda: _holds_other_images(job)):
        earlier = kind(config, folder, ranks, start, data.with_exact_copies(), validation)
        if not ranks.from_leader(lambda: _holds_other_images(earlier)):
            return earlier
    return job


def _holds_other_images(job: Run | CrossValidation) -> bool:
    return any(run.holds_other_images() for run in ([job] if isinstance(job, Run) else job.runs))


@contextmanager
def _explaining_failures(config: Config, ranks: Ranks) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise CgfastError(
                f"out of memory on {ranks.device}; --accumulate {2 * config.accumulate} halves what a step needs "
                "and keeps the batch, and the same --out carries on"
            ) from error
        if isinstance(error, torch._dynamo.exc.TorchDynamoException):  # of a backward pass, compiled as it first runs
            reason = str(error).strip().splitlines()[0]
            raise CgfastError(
                f"compiling failed ({reason}); add --compile off, and the same --out carries on"
            ) from error
        raise
