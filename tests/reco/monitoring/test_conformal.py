import numpy as np
import pytest

from reco.monitoring.conformal import compute_conformal_threshold, count_required_samples


@pytest.mark.parametrize(
    ("count", "rate", "expected_rank"), [(49, 0.02, 49), (98, 0.02, 98), (99, 0.02, 98), (9, 0.3, 7)]
)
def test_threshold_is_the_conformal_order_statistic(count, rate, expected_rank):
    scores = np.random.default_rng(0).permutation(count) + 1.0
    assert compute_conformal_threshold(scores, rate) == expected_rank


@pytest.mark.parametrize("rate", [0.02, 0.03, 0.1])
def test_threshold_is_extrapolated_only_below_the_required_sample_count(rate):
    scores = np.arange(count_required_samples(rate), dtype=float)
    assert compute_conformal_threshold(scores, rate) == scores[-1]
    assert compute_conformal_threshold(scores[1:], rate) > scores[-1]


def test_extrapolated_threshold_keeps_the_rate_of_gaussian_scores():
    scores = np.random.default_rng(0).normal(size=(5000, 16))
    thresholds = np.array([compute_conformal_threshold(row[1:], 0.02) for row in scores])
    assert 0.005 < np.mean(scores[:, 0] > thresholds) < 0.025  # the maximum of 15 scores would give 0.0625
