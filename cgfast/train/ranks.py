"""The processes of a run: joining them, and the little that they must agree on outside DDP."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any

import torch
import torch.distributed as dist

from cgfast.errors import CgfastError
from cgfast.loading.transfer import resolve_device
from cgfast.log import log
from cgfast.machine import cores, local_ranks


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    control: Any = None
    """A gloo group: agreeing through it makes no GPU wait."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def say(self, message: str) -> None:
        if self.leads:
            log.info(message)

    def warn(self, message: str) -> None:
        if self.leads:
            log.warning(message)

    def warn_for_itself(self, message: str) -> None:
        """For what may happen on any one rank."""
        log.warning(message if self.count == 1 else f"rank {self.rank}: {message}")

    def greatest(self, *numbers: int) -> list[int]:
        """Of each over the ranks. Their clocks and signals differ, and all must act at the same step."""
        values = torch.tensor(numbers, dtype=torch.int64)
        if self.count > 1:
            dist.all_reduce(values, dist.ReduceOp.MAX, group=self.control)
        return values.tolist()

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """The sum over ranks, on the CPU."""
        values = values.to("cpu", copy=True)
        if self.count > 1:
            dist.all_reduce(values, group=self.control)
        return values

    def from_leader[T](self, function: Callable[[], T]) -> T:
        """Run `function` on rank 0, and give every rank its result or its error."""
        if self.count == 1:
            return function()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [function()]
            except (CgfastError, OSError) as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, 0, group=self.control)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    @contextmanager
    def holding(self, lock: AbstractContextManager[None]) -> Iterator[None]:
        """Rank 0 holds the lock for all."""
        with ExitStack() as stack:
            self.from_leader(lambda: stack.enter_context(lock))
            yield


def _own_device(name: str) -> torch.device:
    """Each of a machine's ranks takes the GPU of its own number."""
    device, ranks = resolve_device(name), local_ranks()
    if device.type != "cuda":
        return device
    if ":" in name:
        if ranks > 1:
            raise CgfastError(
                f'`device="{name}"` would put all {ranks} ranks of this machine on one GPU; '
                'use `device="cuda"`, and choose the GPUs with CUDA_VISIBLE_DEVICES'
            )
        return device
    number, gpus = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if number >= gpus:
        raise CgfastError(
            f"this machine has {ranks} ranks for {gpus} GPU(s); "
            f'give torchrun --nproc-per-node {gpus}, or use `device="cpu"`'
        )
    return torch.device("cuda", number)


@contextmanager
def join(device_name: str) -> Iterator[Ranks]:
    """Join the processes that torchrun started, if it started several, or a group that the caller has made."""
    size = dist.get_world_size() if dist.is_initialized() else int(os.environ.get("WORLD_SIZE", "1"))
    device = _own_device(device_name) if size > 1 else resolve_device(device_name)
    with _borrowing_torch(device):
        if size == 1:
            yield Ranks(device)
            return
        is_callers = dist.is_initialized()
        if not is_callers:
            _make_group(device, size)
        control = dist.new_group(backend="gloo", timeout=timedelta(hours=12))
        ours = control if is_callers else None  # None stands for all groups
        try:
            yield Ranks(device, dist.get_rank(), size, control)
        except BaseException:
            if device.type != "cuda":  # NCCL would wait here for ranks that wait for this one, and hide the error
                dist.destroy_process_group(ours)
            raise
        dist.destroy_process_group(ours)


@contextmanager
def _borrowing_torch(device: torch.device) -> Iterator[None]:
    """Set torch up for training, and give the caller its threads, device and generators back."""
    threads, is_cuda = torch.get_num_threads(), device.type == "cuda"
    if not is_cuda and ("TORCHELASTIC_RUN_ID" in os.environ or "OMP_NUM_THREADS" not in os.environ):
        torch.set_num_threads(cores())  # torchrun sets one thread a rank, however many cores there are
    try:
        with (
            torch.cuda.device(device if is_cuda else -1),
            torch.random.fork_rng([device] if is_cuda else []),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.set_num_threads(threads)


@cache
def _rendezvous() -> tuple[dist.Store, int, Iterator[int]]:
    """The store, this rank, and numbers for the groups that this process makes."""
    store, rank, _ = next(dist.rendezvous("env://"))
    return store, rank, count()


def _make_group(device: torch.device, size: int) -> None:
    store, rank, numbers = _rendezvous()
    # The store outlives a restart and a group, and the addresses of those before are still in it.
    prefix = f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}-group-{next(numbers)}"
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.PrefixStore(prefix, store), rank=rank, world_size=size)
