"""An objective turns a batch into a loss. The loop knows nothing else about the method."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from cgfast.loading.loader import Batch
from cgfast.manipulations.task import PretextTask
from cgfast.models.network import Network
from cgfast.normalization import normalize
from cgfast.train.recipes import HEAD_FIRST_SHARE

Samples = tuple[torch.Tensor, torch.Tensor]
"""Inputs and targets, a row a sample."""


class Objective(nn.Module):
    """Classification of whatever `samples` makes. Only `forward` is compiled and distributed."""

    input_share = 1.0
    """The side of the network's input, as a share of the crop's."""
    skips_parameters = False
    """Whether some steps leave trainable parameters without a gradient, which DDP must be told."""

    def __init__(self, network: Network, classes: list[str]) -> None:
        super().__init__()
        self.network, self.classes = network, classes

    def begin_step(self, done: float) -> None:
        """`done` is the share of the schedule that lies behind."""

    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        raise NotImplementedError

    def validation_samples(self, batch: Batch, dtype: torch.dtype) -> Iterator[Samples]:
        yield self.samples(batch, dtype)

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.network(inputs)

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean loss, and which samples were judged rightly."""
        logits = self.logits(inputs)
        return functional.cross_entropy(logits, targets), logits.argmax(1) == targets

    def result(self) -> Network:
        return self.network


class Pretext(Objective):
    def __init__(self, network: Network, task: PretextTask) -> None:
        super().__init__(network, task.classes)
        self.task = task

    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        return self.task(batch.images, batch.seeds, normalize=True, dtype=dtype)

    def validation_samples(self, batch: Batch, dtype: torch.dtype) -> Iterator[Samples]:
        for plan in self.task.each_class(batch.seeds):
            yield self.task.apply(batch.images, plan, normalize=True, dtype=dtype), plan.labels


class Supervised(Objective):
    """The two label arrays hold the class of each sample of the training and the validation dataset."""

    def __init__(self, network: Network, classes: list[str], labels: np.ndarray, validation_labels: np.ndarray) -> None:
        super().__init__(network, classes)
        self.labels = nn.Buffer(torch.from_numpy(labels), persistent=False)
        self.validation_labels = nn.Buffer(torch.from_numpy(validation_labels), persistent=False)

    def samples(self, batch: Batch, dtype: torch.dtype) -> Samples:
        return normalize(batch.images, dtype), self.labels[batch.indices]

    def validation_samples(self, batch: Batch, dtype: torch.dtype) -> Iterator[Samples]:
        yield normalize(batch.images, dtype), self.validation_labels[batch.indices]


class Linear(Supervised):
    """Only the head learns, on standardised features; the backbone and its BatchNorm statistics stay as they are."""

    def __init__(self, network: Network, classes: list[str], labels: np.ndarray, validation_labels: np.ndarray) -> None:
        super().__init__(network, classes, labels, validation_labels)
        network.backbone.requires_grad_(False)
        self.standardise = nn.BatchNorm1d(network.width, affine=False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.backbone.eval()
        return self

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.network.head(self.standardise(self.network.features(inputs).float()))

    def result(self) -> Network:
        network, norm = copy.deepcopy(self.network), self.standardise
        assert norm.running_mean is not None and norm.running_var is not None
        network.absorb_standardisation(norm.running_mean, (norm.running_var + norm.eps).sqrt())
        return network


class HeadFirst(Supervised):
    """Rezende et al.'s third way: the head alone for the first half of the schedule, then the whole network."""

    skips_parameters = True
    _frozen = True

    def begin_step(self, done: float) -> None:
        self._frozen = done < HEAD_FIRST_SHARE
        self.network.backbone.train(not self._frozen)

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        with torch.no_grad() if self._frozen else nullcontext():
            features = self.network.features(inputs)
        return self.network.head(features)
