import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

from cgfast import CgfastError
from cgfast.evaluation.calibration import fit_temperature, threshold_at
from cgfast.evaluation.metrics import accuracy_interval, measure


@settings(max_examples=15)
@given(st.integers(2, 5), st.integers(0, 10**6))
def test_metrics_match_their_definitions(count, seed):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(count), random.integers(0, count, 40)]
    probabilities = special.softmax(random.integers(0, 3, (len(labels), count)) + np.eye(count)[labels], 1)  # with ties
    guesses, found = probabilities.argmax(1), measure(list("abcde"[:count]), labels, probabilities)
    for label, scores in enumerate(found.by_class.values()):
        is_own, is_guessed = labels == label, guesses == label
        hits, own = (is_own & is_guessed).sum(), probabilities[:, label]
        assert (scores.recall, scores.precision) == pytest.approx(
            (hits / is_own.sum(), hits / max(1, is_guessed.sum()))
        )
        assert scores.f_score == pytest.approx(2 * hits / (is_own.sum() + is_guessed.sum()))
        pairs_in_order = stats.mannwhitneyu(own[is_own], own[~is_own]).statistic
        assert scores.auc == pytest.approx(pairs_in_order / is_own.sum() / (~is_own).sum())
        assert found.confusion[label] == np.bincount(guesses[is_own], minlength=count).tolist()
    assert found.balanced_accuracy == pytest.approx(sk.balanced_accuracy_score(labels, guesses))
    assert found.auc == pytest.approx(sk.roc_auc_score(np.eye(count)[labels], probabilities))
    assert found.calibration.log_loss == pytest.approx(sk.log_loss(labels, probabilities))
    assert sum(each.samples for each in found.calibration.bins) == len(labels)


def test_worked_calibration_error_and_a_test_set_of_one_class():
    found = measure(["a", "b"], np.zeros(4, int), np.array([[0.95, 0.05], [0.95, 0.05], [0.65, 0.35], [0.35, 0.65]]))
    assert found.calibration.expected_error == pytest.approx((0.05 + 0.15) / 2)
    assert found.auc is None and found.balanced_accuracy == 0.75


def test_memory_does_not_grow_with_the_square_of_the_classes():
    labels, probabilities = np.arange(40), special.softmax(np.eye(40, 12_000), 1)
    measure(["a", "b"], np.arange(2), np.eye(2))  # imports
    tracemalloc.start()
    found = measure(list(map(str, range(12_000))), labels, probabilities)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found.accuracy == found.auc == 1 and found.confusion is None and peak_bytes < 4 * probabilities.nbytes


@pytest.mark.parametrize("hits", [0, 17, 20])
def test_the_interval_is_wilsons_and_copies_do_not_narrow_it(hits):
    correct, expected = np.arange(20) < hits, stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert accuracy_interval(correct, np.arange(20)) == pytest.approx(expected, abs=1e-6)
    assert accuracy_interval(correct.repeat(5), np.arange(20).repeat(5)) == pytest.approx(expected, abs=1e-6)


def test_a_known_temperature_is_recovered():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(special.softmax(3 * logits, 1), labels) == pytest.approx(3, rel=0.08)


def test_a_threshold_keeps_its_false_alarm_rate():
    random = np.random.default_rng(0)
    assert np.mean([1 - threshold_at(random.random(39), 0.1) for _ in range(2000)]) == pytest.approx(0.1, abs=0.005)
    with pytest.raises(CgfastError, match="at least 99"):
        threshold_at(random.random(98), 0.01)
