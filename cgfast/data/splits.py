"""Seeded, stratified splits that keep groups whole."""

from collections.abc import Sequence

import numpy as np

from cgfast.errors import CgfastError
from cgfast.seeds import Stream, sample_seeds, uniform


def group_numbers(count: int, groups: Sequence[str] | None, digests: np.ndarray | None = None) -> np.ndarray:
    """A number a sample, shared by those of one named group and by exact copies. An empty name is no group."""
    samples = np.arange(count)
    links = []
    if groups is not None:
        firsts: dict[str, int] = {}
        links.append(np.array([firsts.setdefault(name, i) if name else i for i, name in enumerate(groups)]))
    if digests is not None:
        _, first, inverse = np.unique(digests, return_index=True, return_inverse=True)
        links.append(first[inverse])
    links = [link for link in links if (link != samples).any()]
    if len(links) < 2:
        return links[0] if links else samples
    from scipy.sparse import coo_matrix, csgraph

    edges = coo_matrix((np.ones(2 * count), (np.tile(samples, 2), np.concatenate(links))), (count, count))
    return csgraph.connected_components(edges, directed=False)[1]


def partition(
    labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int, stream: Stream = Stream.SPLIT
) -> np.ndarray:
    """The part that each sample goes to. Every part gets about its share of every class, and some of each class
    that has groups enough; where there are too few, earlier parts come first."""
    labels, groups = (np.unique(values, return_inverse=True)[1] for values in (labels, groups))
    sizes = np.bincount(groups)
    targets = np.outer(np.divide(shares, sum(shares)), np.bincount(labels))
    held = np.zeros_like(targets)
    luck = uniform(sample_seeds(seed, 0, np.arange(len(sizes))), stream, 1)[:, 0]
    members = np.argsort(groups, kind="stable")
    ends = np.cumsum(sizes)
    homes = np.zeros(len(sizes), np.int64)

    # Larger groups tend to go first, each to the part that it leaves least full, so that smaller ones even things out.
    several = np.flatnonzero(sizes > 1)
    for group in several[np.argsort(-sizes[several] * (0.25 + luck[several]))]:
        classes, counts = np.unique(labels[members[ends[group] - sizes[group] : ends[group]]], return_counts=True)
        homes[group] = (((held[:, classes] + counts / 2) / targets[:, classes]) @ counts).argmin()
        held[homes[group], classes] += counts

    by_class = np.lexsort((luck[groups], labels))
    for label, samples in enumerate(np.split(by_class, np.cumsum(np.bincount(labels))[:-1])):
        alone = groups[samples][sizes[groups[samples]] == 1]
        if len(alone):
            room = np.cumsum((targets[:, label] - held[:, label]).clip(min=0))
            homes[alone] = np.searchsorted(room / room[-1] * len(alone), np.arange(len(alone)) + 0.5)
        _fill_empty_parts(np.unique(groups[samples]), homes, sizes + luck, len(shares))
    return homes[groups]


def _fill_empty_parts(own: np.ndarray, homes: np.ndarray, sizes: np.ndarray, parts: int) -> None:
    for part in range(parts):
        counts = np.bincount(homes[own], minlength=parts)
        donor = counts.argmax() if counts.max() > 1 else np.flatnonzero(counts)[-1]
        if not counts[part] and (counts[donor] > 1 or donor > part):
            candidates = own[homes[own] == donor]
            homes[candidates[sizes[candidates].argmin()]] = part


def take_fraction(labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """The positions of about `fraction` of each class."""
    if not 0 < fraction <= 1:
        raise CgfastError(f"--fraction must be above 0 and at most 1, not {fraction}")
    if fraction == 1:
        return np.arange(len(labels))
    return np.flatnonzero(partition(labels, groups, (fraction, 1 - fraction), seed, Stream.FRACTION) == 0)
