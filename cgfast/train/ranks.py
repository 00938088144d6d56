"""The processes of a run: joining them, and the little that they must agree on outside DDP."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from cgfast.errors import CgfastError
from cgfast.loading.transfer import resolve_device
from cgfast.machine import cores, local_ranks
from cgfast.terminal import note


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
            note(message)

    def say_for_itself(self, message: str) -> None:
        """For what may happen on any one rank."""
        note(message if self.count == 1 else f"rank {self.rank}: {message}")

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
                f"--device {name} would put all {ranks} ranks of this machine on one GPU; "
                "use --device cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"
            )
        return device
    number, gpus = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if number >= gpus:
        raise CgfastError(
            f"this machine has {ranks} ranks for {gpus} GPU(s); use --nproc-per-node {gpus}, or --device cpu"
        )
    return torch.device("cuda", number)


@contextmanager
def join(device_name: str) -> Iterator[Ranks]:
    """Join the processes that torchrun started, if it started several."""
    count = int(os.environ.get("WORLD_SIZE", "1"))
    device = _own_device(device_name) if count > 1 else resolve_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif "TORCHELASTIC_RUN_ID" in os.environ or "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(cores())  # torchrun sets one thread a rank, however many cores there are
    if count == 1:
        yield Ranks(device)
        return
    store, rank, _ = next(dist.rendezvous("env://"))
    # torchrun's store outlives a restart, and the addresses of the dead workers are still in it.
    store = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}", store)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=count)
    try:
        yield Ranks(device, rank, count, dist.new_group(backend="gloo", timeout=timedelta(hours=12)))
    except BaseException:
        if device.type != "cuda":  # NCCL would wait here for ranks that are waiting for this one, and hide the error
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()


def average_in_rank_order(_: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """A DDP hook for the CPU. A ring adds three or more ranks in an order that depends on the bucket's layout, and
    DDP changes that layout after a process's first step, so a resumed run would round differently."""
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    gathered = dist.all_gather(parts, bucket.buffer(), async_op=True).get_future()
    return gathered.then(lambda _: sum(parts[1:], parts[0]) / len(parts))
