import numpy as np
import pytest
from scipy import stats

from reco.statistics.classification import compute_metrics
from reco.statistics.weighted import compute_ks_test, compute_rank_correlations


def test_metrics_equal_hand_computed_values():
    score = np.array([0.9, 0.8, 0.3, 0.85, 0.2, 0.1])
    events = {"score": np.c_[1 - score, score], "class": np.repeat([1, 0], 3), "weight": np.array([1, 1, 2, 1, 2, 2.0])}
    actual = compute_metrics(["background", "signal"], events)
    assert actual["auc"] == pytest.approx((5 + 4 + 2 * 4) / 20)
    assert actual["accuracy"] == pytest.approx((2 / 4 + 4 / 5) / 2)
    assert (actual["working_points"][1]["cut"], actual["working_points"][1]["rejection"]) == (0.8, 5)


def test_kolmogorov_smirnov_matches_scipy_and_uses_weights():
    rng = np.random.default_rng(0)
    first = rng.normal(size=4000).round(2)
    second = rng.normal(0.07, size=3000).round(2)
    actual = compute_ks_test(first, np.full(4000, 7.0), second, np.ones(3000))
    expected = stats.ks_2samp(first, second)
    assert actual["statistic"] == pytest.approx(expected.statistic)
    assert actual["p_value"] == pytest.approx(expected.pvalue, rel=0.1)
    assert compute_ks_test(first, np.exp(0.07 * first), second, np.ones(3000))["p_value"] > 3 * actual["p_value"]


def test_rank_correlations_match_scipy():
    columns = np.random.default_rng(0).integers(0, 9, (200, 3)).cumsum(axis=1)
    np.testing.assert_allclose(
        compute_rank_correlations(columns * 1.0, np.ones(200)), stats.spearmanr(columns).statistic
    )
