"""`cgfast bench manipulations`: drawing and applying, for the nine classes mixed, the usual chain, and each alone."""

import multiprocessing
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from PIL import Image

from cgfast.bench.images import scratch_images
from cgfast.bench.peers import manipulations as peers
from cgfast.bench.peers.manipulations import Step
from cgfast.bench.settings import Settings
from cgfast.bench.timing import Turn, race, repeatedly, report
from cgfast.loading.transfer import resolve_device, waiter
from cgfast.manipulations.augment import Augment
from cgfast.manipulations.definitions import FORENSIC, PAPER, TONES
from cgfast.manipulations.task import PretextTask

PEERS: dict[str, tuple[str, peers.Peer]] = {
    "Albumentations": ("albumentations", peers.albumentations),
    "torchvision by sample": ("torchvision", peers.torchvision_by_sample),
    "Kornia by class": ("kornia", peers.kornia_by_class),
}
MIXED, CHAIN = "nine classes mixed", "blur and JPEG chain"
CASES = {MIXED: [Step([each.name for each in PAPER])], CHAIN: [Step(["gaussian"], 0.5), Step(["jpeg"], 0.5)]}
CASES |= {each.name: [Step([each.name])] for each in (*PAPER, *FORENSIC, *TONES)}
NOT_OFFERED = {("torchvision", "median")}

_share: list[torch.Tensor] = []


def _start_worker(images: torch.Tensor) -> None:
    torch.set_num_threads(1)
    _share.extend([images, images.clone()])


def _calling(peer: peers.Peer, images: torch.Tensor, steps: Sequence[Step], out: torch.Tensor) -> int:
    peer(images, steps, out)
    return len(images)


def _worker_rate(peer: peers.Peer, steps: Sequence[Step], seconds: float, _: int) -> float:
    return repeatedly(partial(_calling, peer, _share[0], steps, _share[1]), seconds)()


def worker_pool(images: torch.Tensor, settings: Settings) -> Any:
    share = images[: -(-len(images) // settings.cores)]
    return multiprocessing.get_context("fork").Pool(settings.cores, _start_worker, (share,))


def on_every_core(pool: Any, peer: peers.Peer, steps: Sequence[Step], settings: Settings) -> float:
    """A CPU peer runs in a process a core, as DataLoader workers would, and is spared sending its results back."""
    return sum(pool.map(partial(_worker_rate, peer, steps, settings.seconds), range(settings.cores), chunksize=1))


def batch_of_crops(settings: Settings) -> torch.Tensor:
    size, batch_size = settings.size, settings.batch_size or 256
    with scratch_images(settings.data, batch_size) as (_, files):
        crops = np.stack([np.asarray(Image.open(file).convert("RGB").resize((size, size))) for file in files])
    return torch.from_numpy(crops[np.arange(batch_size) % len(crops)]).permute(0, 3, 1, 2)


def run(settings: Settings, titles: Sequence[str] = tuple(CASES)) -> dict[str, Any]:
    device = resolve_device(settings.device)
    images = batch_of_crops(settings).to(device)
    on_cpu = device.type == "cpu"
    timed = partial(repeatedly, seconds=settings.seconds, wait=waiter(device))
    seeds = torch.arange(64 * len(images), device=device).view(64, -1).unbind()
    torch.set_num_threads(settings.cores)

    def ours(steps: Sequence[Step], **options: Any) -> Turn:
        calls = count()
        made: Callable[..., Any] = Augment(steps) if len(steps) > 1 else PretextTask(steps[0].names)

        def call() -> int:
            made(images, seeds[next(calls) % len(seeds)], **options)
            return len(images)

        return timed(call)

    cases, target = [], torch.empty_like(images)
    with ExitStack() as stack:
        if on_cpu and settings.peers:
            pool = stack.enter_context(worker_pool(images, settings))
        for title in titles:
            contenders = {"cgfast": ours(steps := CASES[title])}
            if title == MIXED:
                contenders["cgfast, normalised to bf16"] = ours(steps, normalize=True, dtype=torch.bfloat16)
            for name, (module, peer) in PEERS.items():
                if title == "none" or (module, title) in NOT_OFFERED or not settings.has(module):
                    continue
                if on_cpu:
                    contenders[name] = partial(on_every_core, pool, peer, steps, settings)
                elif module != "albumentations":
                    contenders[name] = timed(partial(_calling, peer, images, steps, target))
            cases.append(race(title, contenders, settings.rounds))

    # A copy reads and writes each byte once; the fused pass reads one byte a level and writes two.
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
