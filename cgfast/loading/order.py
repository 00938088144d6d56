"""Which samples an epoch holds, in what order and with what seeds. Ranks and threads have no say in it."""

import numpy as np

from cgfast.data.dataset import Dataset
from cgfast.seeds import Stream, permutation, sample_seeds

BLOCK_BYTES = 4 << 20
WINDOW_BLOCKS = 512


def block_numbers(data: Dataset) -> np.ndarray:
    """For each sample, a number shared by those that start in the same BLOCK_BYTES of the same file."""
    places = data.samples["store"].astype(np.int64) << 32 | data.samples["offset"] // BLOCK_BYTES
    return np.unique(places, return_inverse=True)[1]


def epoch_order(
    data: Dataset, samples: np.ndarray, seed: int, epoch: int, shuffle: bool | str, balanced: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The epoch's sample indices and their seeds."""
    repeats = np.zeros_like(samples)
    if balanced:
        samples, repeats = _balance(samples, data.labels[samples], seed, epoch)
    seeds = sample_seeds(seed, epoch, samples + (repeats << 40))  # a repeat gets a crop of its own
    if not shuffle:
        return samples, seeds
    order = permutation(len(samples), seed, epoch)
    if shuffle == "blocks":
        # Blocks are dealt into windows and samples are shuffled within each, so one window is in memory at a time.
        blocks = np.unique(block_numbers(data)[samples], return_inverse=True)[1]
        windows = permutation(int(blocks.max()) + 1, seed, epoch, Stream.BLOCKS) // WINDOW_BLOCKS
        order = order[np.argsort(windows[blocks[order]], kind="stable")]
    return samples[order], seeds[order]


def _balance(samples: np.ndarray, labels: np.ndarray, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
    """As many samples as before, equally from each class; none repeats until its class is used up."""
    shuffled = permutation(len(samples), seed, epoch, Stream.BALANCE)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, firsts, counts = np.unique(labels[by_class], return_index=True, return_counts=True)
    turns, classes = np.divmod(np.arange(len(samples)), len(counts))
    classes = (classes + epoch) % len(counts)
    repeats, places = np.divmod(turns, counts[classes])
    return samples[by_class[firsts[classes] + places]], repeats


def share(count: int, rank: int, world_size: int) -> slice:
    """A rank's part of `count` things; parts differ in length by one at most."""
    return slice(-(-count * rank // world_size), -(-count * (rank + 1) // world_size))
