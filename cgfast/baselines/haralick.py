"""Haralick's 14 measures of the symmetric co-occurrence matrix of horizontal neighbours, as mahotas defines them."""

import numpy as np
from numba import njit

from cgfast.kernels import cached, copy

kernel = njit(nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


@kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _entropy(shares: np.ndarray) -> float:
    total = 0.0
    for share in shares:
        if share > 0:
            total -= share * np.log2(share)
    return total


@kernel
def _largest_eigenvalue(
    counts: np.ndarray, means: np.ndarray, scales: np.ndarray, basis: np.ndarray, known: int
) -> float:
    """Lanczos on Z Z', where Z is `counts` with standardised rows, outside the first `known` rows of `basis`.

    Leaves the eigenvector in the next row. A full eigendecomposition would take most of the time of all 305 features.
    """
    size = len(counts)
    tridiagonal = np.zeros((size + 1, size + 1))
    vector, between = np.cos(np.arange(size) ** 2 * (1.7 + known)) + 0.5, np.empty(size)
    for step in range(size - known + 1):
        for _ in range(2):
            for earlier in basis[: known + step]:
                overlap = _dot(earlier, vector)
                for i in range(size):
                    vector[i] -= overlap * earlier[i]
        length = np.sqrt(_dot(vector, vector))
        if step and (step % 6 == 0 or length < 1e-9 or step == size - known):
            values, vectors = np.linalg.eigh(tridiagonal[:step, :step])
            if length * abs(vectors[-1, -1]) < 1e-7 or step == size - known:
                for i in range(size):
                    basis[known, i] = _dot(vectors[:, -1], basis[known : known + step, i])
                return max(values[-1], 0.0)
        copy(vector / length, basis[known + step])
        if step:
            tridiagonal[step, step - 1] = tridiagonal[step - 1, step] = length
        scaled = basis[known + step] * scales
        shift = _dot(means, scaled)
        for i in range(size):  # counts is symmetric, so its rows serve as its columns
            between[i] = _dot(counts[i], scaled) - shift
        total = between.sum()
        for i in range(size):
            vector[i] = (_dot(counts[i], between) - means[i] * total) * scales[i]
        tridiagonal[step, step] = _dot(vector, basis[known + step])
    return 0.0


@kernel
def _maximal_correlation(counts: np.ndarray, totals: np.ndarray) -> float:
    """The root of the second largest eigenvalue of the correlations between the matrix's rows that are in use."""
    used = np.flatnonzero(totals)
    size = len(used)
    if size <= 2:
        return 0.0
    packed, scales, means = np.empty((size, size), np.float32), np.zeros(size), totals[used] / size
    for i in range(size):
        spread = 0.0
        for j in range(size):
            packed[i, j] = counts[used[i], used[j]]
            spread += (packed[i, j] - means[i]) ** 2
        scales[i] = 1 / np.sqrt(spread) if spread else 0.0
    basis = np.empty((size + 1, size))
    _largest_eigenvalue(packed, means, scales, basis, 0)
    return np.sqrt(_largest_eigenvalue(packed, means, scales, basis, 1))


@cached
def haralick(grey: np.ndarray) -> np.ndarray:
    levels = np.int64(grey.max()) + 1
    counts = np.zeros((levels, levels), np.int32)
    for row in grey:
        for x in range(len(row) - 1):
            counts[row[x], row[x + 1]] += 1
            counts[row[x + 1], row[x]] += 1
    pairs = 2 * grey.shape[0] * (grey.shape[1] - 1)
    totals, sums, differences = np.zeros(levels), np.zeros(2 * levels), np.zeros(levels)
    energy = entropy = 0.0
    for i in range(levels):
        for j in range(i + 1):
            if counts[i, j]:
                share, twice = counts[i, j] / pairs, 1 + (i != j)
                totals[i] += counts[i, j]
                totals[j] += counts[i, j] * (twice - 1)
                sums[i + j] += twice * share
                differences[i - j] += twice * share
                energy += twice * share * share
                entropy -= twice * share * np.log2(share)

    k, marginal = np.arange(2.0 * levels), totals / pairs
    mean = _dot(marginal, k)
    variance, contrast = _dot(marginal, (k - mean) ** 2), _dot(differences, k**2)
    own_entropy = _entropy(marginal)
    information = 2 * own_entropy - entropy
    return np.array(
        [
            energy,
            contrast,
            1 - contrast / (2 * variance) if variance else 1.0,
            variance,
            _dot(differences, 1 / (1 + k**2)),
            2 * mean,
            _dot(sums, (k - 2 * mean) ** 2),
            _entropy(sums),
            entropy,
            differences.var(),
            _entropy(differences),
            -information / own_entropy if own_entropy else 0.0,
            np.sqrt(max(0.0, 1 - np.exp(-2 * information))),
            _maximal_correlation(counts, totals),
        ]
    )
