"""Seeded, stratified splits that keep groups whole."""

from collections.abc import Sequence

import numpy as np

from cgfast.errors import CgfastError
from cgfast.seeds import Stream, derive, sample_seeds, uniform

SPLITS = ("train", "val", "test")
OVERSIZE = 1.5  # times the smallest part's share of a class


def connect(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` items, the lowest item that a chain of the pairs (first, second) joins it to."""
    if np.array_equal(first, second):
        return np.arange(count)
    from scipy.sparse import coo_matrix, csgraph

    edges = coo_matrix((np.ones(len(first), bool), (first, second)), (count, count))
    sets = csgraph.connected_components(edges, directed=False)[1]
    return np.unique(sets, return_index=True)[1][sets]


def group_numbers(count: int, groups: Sequence[str] | None, copies: np.ndarray | None = None) -> np.ndarray:
    """A number a sample, shared by those of one named group or one value in `copies`. An empty name is no group."""
    samples = np.arange(count)
    links = []
    if groups is not None:
        firsts: dict[str, int] = {}
        links.append(np.array([firsts.setdefault(name, i) if name else i for i, name in enumerate(groups)]))
    if copies is not None:
        _, first, inverse = np.unique(copies, return_index=True, return_inverse=True)
        links.append(first[inverse])
    links = [link for link in links if (link != samples).any()]
    if len(links) < 2:
        return links[0] if links else samples
    return connect(count, np.tile(samples, 2), np.concatenate(links))


def stable_partition(
    labels: np.ndarray,
    groups: np.ndarray,
    keys: np.ndarray,
    shares: Sequence[float],
    seed: int,
    stream: Stream = Stream.SPLIT,
) -> np.ndarray:
    """The part that each sample goes to, for a set that may later gain or lose images. `keys` are hashes that the
    samples keep whatever else is in the set.

    The groups of each class stand in the order of their own hashes, and the line is cut at the shares. So a change
    to one group can move only that group and those next to a cut.
    """
    labels, groups = (np.unique(values, return_inverse=True)[1] for values in (labels, groups))
    sizes, fractions = np.bincount(groups), np.divide(shares, sum(shares))
    own_keys = np.full(len(sizes), np.iinfo(np.int64).max)
    np.minimum.at(own_keys, groups, keys.astype(np.int64))
    luck = derive(sample_seeds(seed, 0, own_keys), stream)

    # Groups that hold several classes form a line for each mixture.
    held_groups, held_labels = np.divmod(np.unique(groups * (labels.max() + 1) + labels), labels.max() + 1)
    mixtures = np.zeros(len(sizes), np.int64)
    np.add.at(mixtures, held_groups, sample_seeds(0, 0, held_labels))
    lines = np.unique(mixtures, return_inverse=True)[1]
    totals = np.bincount(lines, sizes)

    # A group that would swamp a small part stands at the end where the larger part is.
    oversize = sizes > OVERSIZE * fractions.min() * totals[lines]
    order = np.lexsort((luck, oversize if fractions[0] < fractions[-1] else ~oversize, lines))
    starts = np.empty(len(sizes))
    starts[order] = np.cumsum(sizes[order]) - sizes[order]
    starts -= (np.cumsum(totals) - totals)[lines]
    # A mixture may have a single group. Judged by its middle, that would always go to the same part.
    points = np.where(np.bincount(held_groups) > 1, uniform(luck, stream, 1)[:, 0], 0.5)
    homes = np.searchsorted(np.cumsum(fractions)[:-1], (starts + points * sizes) / totals[lines], side="right")

    last_in_line = -starts if fractions[0] >= fractions[-1] else starts
    for own in _by_label(held_groups, held_labels):
        _fill_empty_parts(own, homes, last_in_line, len(shares))
    return homes[groups]


def _by_label(values: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    return np.split(values[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])


def partition(
    labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int, stream: Stream = Stream.SPLIT
) -> np.ndarray:
    """The part that each sample goes to, as evenly as the groups allow: for folds and other divisions of a set that
    stays as it is. Every part gets about its share of every class."""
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


def _fill_empty_parts(own: np.ndarray, homes: np.ndarray, reluctance: np.ndarray, parts: int) -> None:
    """Give every part one of a class's `own` groups. Where there are too few, earlier parts come first."""
    for part in range(parts):
        counts = np.bincount(homes[own], minlength=parts)
        donor = counts.argmax() if counts.max() > 1 else np.flatnonzero(counts)[-1]
        if not counts[part] and (counts[donor] > 1 or donor > part):
            candidates = own[homes[own] == donor]
            homes[candidates[reluctance[candidates].argmin()]] = part


def check_fraction(fraction: float) -> None:
    if not 0 < fraction <= 1:
        raise CgfastError(f"--fraction must be above 0 and at most 1, not {fraction}")


def take_fraction(labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """The positions of about `fraction` of each class."""
    check_fraction(fraction)
    if fraction == 1:
        return np.arange(len(labels))
    return np.flatnonzero(partition(labels, groups, (fraction, 1 - fraction), seed, Stream.FRACTION) == 0)
