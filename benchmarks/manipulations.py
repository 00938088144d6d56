"""`cgfast bench manipulations` at three sizes, and the contrastive views against torchvision by sample."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torchvision.transforms import v2

from benchmarks.common import main
from cgfast.bench import manipulations
from cgfast.bench.timing import Settings, race, repeatedly
from cgfast.manipulations.distortions import Distortion

OTHER_SIZES = {64: 256, 512: 32}  # with their batch sizes
SIMCLR = v2.Compose(
    [
        v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(15, (0.1, 2.0))], 0.5),  # our radius; the usual 23 is slower
    ]
)


def simclr_views(images: torch.Tensor, _: object, out: torch.Tensor) -> None:
    for image, row in zip(images.contiguous(), out.permute(0, 2, 3, 1).view(images.shape), strict=True):
        row.copy_(SIMCLR(image))


def suite(settings: Settings, *_: Namespace | Path) -> dict[str, Any]:
    settings = replace(settings, seconds=0.3)
    results = manipulations.run(settings)
    for size, batch_size in OTHER_SIZES.items():
        cases = manipulations.run(replace(settings, size=size, batch_size=batch_size))["cases"]
        results["cases"] += [case | {"case": f"{size} px: {case['case']}"} for case in cases]
    images = manipulations.batch_of_crops(settings)
    with manipulations.worker_pool(images, settings) as pool:
        contenders = {
            "cgfast": repeatedly(lambda: len(Distortion(1.0)(images, torch.randint(2**62, (len(images),)))), 1),
            "torchvision by sample": lambda: manipulations.on_every_core(pool, simclr_views, (), settings),
        }
        results["cases"].append(race("SimCLR's views, on the CPU", contenders, settings.rounds))
    return results


if __name__ == "__main__":
    main(suite)
