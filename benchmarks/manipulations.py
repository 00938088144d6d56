"""`cgfast bench manipulations`, and the contrastive views against torchvision by sample."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from torchvision.transforms import v2

from benchmarks.common import main
from cgfast.bench import manipulations
from cgfast.bench.timing import Settings, race, repeatedly
from cgfast.manipulations.distortions import Distortion

SIMCLR = v2.Compose(
    [
        v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(15, (0.1, 2.0))], 0.5),  # our radius; the usual 23 is slower
    ]
)


def simclr_views(images: torch.Tensor, _: object) -> list[torch.Tensor]:
    return [SIMCLR(image) for image in images.contiguous()]


def suite(settings: Settings, *_: Namespace | Path) -> dict[str, Any]:
    results = manipulations.run(settings)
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
