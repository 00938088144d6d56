"""Loss and accuracy, summed on the device so that a step never waits for it."""

from typing import NamedTuple

import torch

from cgfast.train.ranks import Ranks

MAX_LISTED_CLASSES = 100


class Means(NamedTuple):
    loss: float
    accuracy: float
    accuracy_by_class: dict[str, float | None]
    """Empty without classes, or with too many."""


class Tally:
    def __init__(self, classes: list[str], ranks: Ranks) -> None:
        self._classes, self._ranks = classes, ranks
        self._sums = torch.zeros(max(1, len(classes)), 3, device=ranks.device)  # samples, hits and loss by class

    def add(self, loss: torch.Tensor, correct: torch.Tensor, targets: torch.Tensor) -> None:
        hits = correct.float()
        rows = targets if self._classes else torch.zeros_like(correct, dtype=torch.int64)
        self._sums.index_add_(0, rows, torch.stack([torch.ones_like(hits), hits, loss.detach().expand(len(hits))], 1))

    def collect(self) -> Means:
        """Over all ranks, since the last call. This waits for the device."""
        sums = self._ranks.total(self._sums).double()
        self._sums.zero_()
        by_class = {}
        if 0 < len(self._classes) <= MAX_LISTED_CLASSES:
            rows = zip(self._classes, sums.tolist(), strict=True)
            by_class = {name: hits / samples if samples else None for name, (samples, hits, _) in rows}
        samples, hits, loss = sums.sum(0)
        return Means((loss / samples).item(), (hits / samples).item(), by_class)
