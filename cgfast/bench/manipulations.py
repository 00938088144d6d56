"""`cgfast bench manipulations`: drawing and applying, for the nine classes mixed and for each alone."""

import multiprocessing
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from PIL import Image

from cgfast.bench.images import scratch_images
from cgfast.bench.peers import manipulations as peers
from cgfast.bench.settings import Settings
from cgfast.bench.timing import Turn, race, repeatedly, report
from cgfast.loading.transfer import resolve_device, waiter
from cgfast.manipulations.definitions import PAPER
from cgfast.manipulations.task import PretextTask

PEERS: dict[str, tuple[str, peers.Peer]] = {
    "Albumentations": ("albumentations", peers.albumentations),
    "torchvision by sample": ("torchvision", peers.torchvision_by_sample),
    "Kornia by class": ("kornia", peers.kornia_by_class),
}
_share: list[torch.Tensor] = []


def _start_worker(images: torch.Tensor) -> None:
    torch.set_num_threads(1)
    _share.append(images)


def _worker_rate(peer: peers.Peer, labels: Sequence[int], seconds: float, _: int) -> float:
    return repeatedly(lambda: len(peer(_share[0], labels)), seconds)()


def worker_pool(images: torch.Tensor, settings: Settings) -> Any:
    share = images[: -(-len(images) // settings.cores)]
    return multiprocessing.get_context("fork").Pool(settings.cores, _start_worker, (share,))


def on_every_core(pool: Any, peer: peers.Peer, labels: Sequence[int], settings: Settings) -> float:
    """A CPU peer runs in a process a core, as DataLoader workers would, and is spared sending its results back."""
    return sum(pool.map(partial(_worker_rate, peer, labels, settings.seconds), range(settings.cores), chunksize=1))


def batch_of_crops(settings: Settings) -> torch.Tensor:
    size, batch_size = settings.size, settings.batch_size or 256
    with scratch_images(settings.data, batch_size) as (_, files):
        crops = np.stack([np.asarray(Image.open(file).convert("RGB").resize((size, size))) for file in files])
    return torch.from_numpy(crops[np.arange(batch_size) % len(crops)]).permute(0, 3, 1, 2)


def run(settings: Settings) -> dict[str, Any]:
    device = resolve_device(settings.device)
    images = batch_of_crops(settings).to(device)
    on_cpu = device.type == "cpu"
    timed = partial(repeatedly, seconds=settings.seconds, wait=waiter(device))
    seeds = torch.arange(64 * len(images), device=device).view(64, -1).unbind()
    torch.set_num_threads(settings.cores)

    def ours(task: PretextTask, **options: Any) -> Turn:
        calls = count()
        return timed(lambda: len(task(images, seeds[next(calls) % len(seeds)], **options)[0]))

    cases = []
    with ExitStack() as stack:
        if on_cpu and settings.peers:
            pool = stack.enter_context(worker_pool(images, settings))
        for labels in (range(len(PAPER)), *([label] for label in range(len(PAPER)))):
            task, mixed = PretextTask([PAPER[label] for label in labels]), len(labels) > 1
            contenders = {"cgfast": ours(task)}
            if mixed:
                contenders["cgfast, normalised to bf16"] = ours(task, normalize=True, dtype=torch.bfloat16)
            for name, (module, peer) in PEERS.items() if labels != [0] else ():  # for "none", peers do not even copy
                if settings.has(module) and on_cpu:
                    contenders[name] = partial(on_every_core, pool, peer, labels, settings)
                elif settings.has(module) and module != "albumentations":
                    contenders[name] = timed(partial(lambda peer, labels: len(peer(images, labels)), peer, labels))
            cases.append(race("nine classes mixed" if mixed else task.classes[0], contenders, settings.rounds))

    # A copy reads and writes each byte once; the fused pass reads one byte a level and writes two.
    target = torch.empty_like(images)
    limit = timed(lambda: len(target.copy_(images)))() * 2 / 3
    share_of_limit = cases[0]["images_per_second"]["cgfast, normalised to bf16"]["median"] / limit
    return report(
        settings,
        cases,
        device,
        batch_size=len(images),
        size=settings.size,
        share_of_bandwidth_limit=round(share_of_limit, 3),
        conclusions=[f"Normalised to bf16, cgfast runs at {share_of_limit:.0%} of what memory bandwidth allows."],
    )
