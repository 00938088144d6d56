"""Finding resized or recompressed copies of one picture, by a perceptual hash.

The hash is the signs of the 16 x 16 lowest cosine frequencies of the grey image. Those belong to the picture, whatever
its size. It takes that many bits because a million images make 500 billion pairs, and hardly any may match by chance.
"""

from functools import lru_cache

import numpy as np

from cgfast.data.splits import connect

FREQUENCIES = 16
HASH_BYTES = FREQUENCIES**2 // 8
MAX_DISTANCE = 32  # bits
_PLAIN = np.full(HASH_BYTES, 255, np.uint8)
_BINS = 40  # along each side, at least
_MIN_AMPLITUDE = 0.002  # in grey levels; below it a sign is rounding, not picture
_KEY_OFFSETS = (0, 11, 23, 5, 17, 28)  # bytes of the hash that are far apart in frequency
_MOST_NEIGHBOURS = 32


@lru_cache(maxsize=4096)
def _cosines(length: int) -> tuple[int, np.ndarray]:
    """How many pixels of a side go into a bin, and each bin's weight in each frequency."""
    step = min(max(1, length // _BINS), 256)  # the sum of 256 levels still fits 16 bits
    centres = (np.arange(length // step) + 0.5) * step + length % step // 2
    weights = np.cos(np.pi / length * np.arange(1, FREQUENCIES + 1)[:, None] * centres)
    return step, (weights - weights.mean(1, keepdims=True)) * step / length


def perceptual_hash(pixels: np.ndarray) -> np.ndarray:
    """HASH_BYTES bytes. An image too small or too plain to be told from others gets a hash that matches none."""
    height, width = pixels.shape[:2]
    if min(height, width) < FREQUENCIES:
        return _PLAIN
    (tall, down), (wide, across) = _cosines(height), _cosines(width)
    top, left, rows, columns = height % tall // 2, width % wide // 2, down.shape[1], across.shape[1]
    strips = np.add.reduce(pixels[top : top + rows * tall].reshape(rows, tall, -1), axis=1, dtype=np.uint16)
    strips = strips[:, 3 * left : 3 * (left + columns * wide)].reshape(rows, columns, 3 * wide)
    amplitudes = down @ np.einsum("ijk->ij", strips, dtype=np.uint32) @ across.T
    if 2 * np.count_nonzero(np.abs(amplitudes) < _MIN_AMPLITUDE * 3 * tall * wide) > amplitudes.size:
        return _PLAIN
    return np.packbits(amplitudes > 0)


def copy_numbers(digests: np.ndarray, hashes: np.ndarray | None) -> np.ndarray:
    """A number an image, shared by those with the same digest and by those whose hashes are near."""
    _, firsts, numbers = np.unique(digests, return_index=True, return_inverse=True)
    if hashes is None:
        return numbers
    # Copies with one digest have one hash, but not every dataset that they came from knows it.
    known = np.flatnonzero(hashes.any(1) & (hashes != _PLAIN).any(1))
    known = known[np.unique(numbers[known], return_index=True)[1]]
    first, second = _near_pairs(hashes[known])
    return connect(len(firsts), numbers[known[first]], numbers[known[second]])[numbers]


def _near_pairs(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Enough of the pairs within MAX_DISTANCE to join each set of copies.

    Only hashes that agree in three whole bytes are compared, for each of 32 choices of those bytes. That finds every
    pair within 10 bits and nearly all within 20, which copies are, in a time that grows with the count, not its square.
    Where thousands agree, as the frames of a still video do, each meets the next few, and they join in a chain.
    """
    words, by_byte = np.ascontiguousarray(hashes).view(np.uint64), np.ascontiguousarray(hashes.T)
    count = len(hashes)
    pairs = np.zeros(0, np.int64)
    for start in range(HASH_BYTES):
        keys = np.zeros(count, np.uint64)
        for offset in _KEY_OFFSETS:
            keys = keys << np.uint64(8) | by_byte[(start + offset) % HASH_BYTES]
        order = np.argsort(keys)
        buckets, places = keys[order] >> np.uint64(24), np.arange(count)
        found = [pairs]
        for gap in range(1, _MOST_NEIGHBOURS + 1):
            places = places[places + gap < count]
            places = places[buckets[places] == buckets[places + gap]]
            if not len(places):
                break
            first, second = order[places], order[places + gap]
            near = np.bitwise_count(words[first] ^ words[second]).sum(1) <= MAX_DISTANCE
            found.append(np.minimum(first, second)[near] * count + np.maximum(first, second)[near])
        pairs = np.unique(np.concatenate(found))
        if len(pairs) > 4 * count:  # a pair from each hash to the first of its set says as much
            pairs = connect(count, *np.divmod(pairs, count)) * count + np.arange(count)
    return np.divmod(pairs, max(count, 1))
