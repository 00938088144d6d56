"""Loss and accuracy, summed on the device so that a step never waits for it."""

from typing import Any

import torch

from cgfast.train.ranks import Ranks

MAX_LISTED_CLASSES = 100


class Tally:
    def __init__(self, classes: list[str], ranks: Ranks) -> None:
        self._classes, self._ranks = classes, ranks
        self._sums = torch.zeros(max(1, len(classes)), 3, device=ranks.device)  # samples, hits and loss by class

    def add(self, loss: torch.Tensor, correct: torch.Tensor, targets: torch.Tensor) -> None:
        hits = correct.float()
        rows = targets if self._classes else torch.zeros_like(correct, dtype=torch.int64)
        self._sums.index_add_(0, rows, torch.stack([torch.ones_like(hits), hits, loss.detach().expand(len(hits))], 1))

    def collect(self, prefix: str = "") -> dict[str, Any]:
        """The means over all ranks since the last call. This waits for the device."""
        sums = self._ranks.total(self._sums).double()
        self._sums.zero_()
        samples, hits, loss = sums.sum(0)
        row: dict[str, Any] = {f"{prefix}loss": (loss / samples).item(), f"{prefix}accuracy": (hits / samples).item()}
        if 0 < len(self._classes) <= MAX_LISTED_CLASSES:
            row[f"{prefix}accuracy_by_class"] = {
                name: hits / samples if samples else None
                for name, (samples, hits, _) in zip(self._classes, sums.tolist(), strict=True)
            }
        return row
