import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cgfast.data.splits import group_numbers, partition, take_fraction


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 6)), min_size=1, max_size=60),
    st.lists(st.integers(1, 8), min_size=2, max_size=5),
    st.integers(0, 99),
)
def test_groups_stay_whole_and_every_part_gets_every_class(groups, shares, seed):
    classes, sizes = np.array(groups).T
    labels, numbers = classes.repeat(sizes), np.arange(len(groups)).repeat(sizes)
    homes = partition(labels, numbers, shares, seed)
    assert all(len(set(homes[numbers == number])) == 1 for number in range(len(groups)))
    for label in set(classes):
        assert len(set(homes[labels == label])) == min(len(shares), (classes == label).sum())


def test_shares_are_met_class_by_class():
    labels = np.repeat([0, 1, 2], [1000, 300, 50])
    assert np.bincount(labels[take_fraction(labels, np.arange(1350), 0.1, 0)]).tolist() == [100, 30, 5]
    chosen = take_fraction(labels, np.arange(1350) // 5, 0.2, 0)
    assert np.bincount(labels[chosen]).tolist() == [200, 60, 10]
    assert not np.array_equal(chosen, take_fraction(labels, np.arange(1350) // 5, 0.2, 1))


def test_groups_that_span_the_classes():
    labels, scenes = np.tile(np.arange(10), 20), np.arange(20).repeat(10)
    assert np.bincount(partition(labels, scenes, [1] * 5, 0)).tolist() == [40] * 5


def test_copies_join_groups():
    numbers = group_numbers(6, ["a", "a", "b", "b", "", ""], np.array([1, 2, 2, 3, 4, 5]))
    assert len(set(numbers[:4])) == 1 and len(set(numbers)) == 3
