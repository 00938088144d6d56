import numpy as np
import torch

from cgfast import seeds


def test_it_is_splitmix64():
    # The first outputs of the reference generator when seeded with 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert seeds.derive(np.array([1234567]), np.arange(3)).view(np.uint64).tolist() == expected


def test_numpy_and_torch_agree():
    values = np.random.default_rng(0).integers(-(2**63), 2**63, 1000)
    assert np.array_equal(seeds.bits(values, np.arange(5)), seeds.bits(torch.from_numpy(values), torch.arange(5)))


def test_no_seed_repeats_over_seeds_epochs_and_samples():
    drawn = np.concatenate(
        [seeds.sample_seeds(seed, epoch, np.arange(100)) for seed in range(20) for epoch in range(20)]
    )
    assert len(np.unique(drawn)) == len(drawn) and drawn.min() >= 0
