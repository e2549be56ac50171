import numpy as np
import pytest
from scipy import special, stats

from reco.statistics.anomaly import select_top_scores
from reco.statistics.bump_hunt import WindowTest, compute_log_global_p, compute_z_correlation, fit_window, fit_windows
from reco.statistics.windows import compute_default_range, plan_tests

TOTAL = np.round(20_000 * np.exp(-np.arange(20) / 6)).astype(int)
TEST = WindowTest(range(6, 10), range(16), 0.01)


def test_an_excess_is_measured_against_the_side_bands():
    fraction = special.expit(-4.5 + 0.05 * np.arange(20))
    fit = fit_window(TEST, TOTAL * fraction + 40 * np.isin(np.arange(20), TEST.window), TOTAL)
    assert fit.expected == pytest.approx((TOTAL * fraction)[6:10].sum(), rel=1e-3)
    assert (fit.order, round(fit.goodness, 3), round(fit.spurious)) == (2, 1, 0)
    # The fit's uncertainty lowers the significance.
    assert 0.8 < fit.z / (160 / np.hypot(np.sqrt(fit.expected), fit.error)) < 1


def test_a_curved_background_raises_the_order_and_produces_no_excess():
    fraction = special.expit(-2 - 0.01 * (np.arange(20) - 8) ** 2 + 0.002 * (np.arange(20) - 8) ** 3)
    fit = fit_window(TEST, TOTAL * fraction, TOTAL)
    assert (fit.order, round(fit.z, 1)) == (3, 0)


def test_a_window_with_no_passing_event_stays_finite():
    fit = fit_window(TEST, np.eye(20)[0] * 3, TOTAL)
    assert np.isfinite([fit.z, fit.expected, fit.error, fit.goodness, fit.spurious]).all()


def test_local_and_global_p_values_are_calibrated_in_toys():
    rng = np.random.default_rng(0)
    tests = plan_tests(TOTAL // 4, [0.1, 0.03])
    bins = np.repeat(np.arange(20), TOTAL // 4)
    masks = rng.random(len(bins)) < np.array([test.efficiency for test in tests])[:, None]
    z = np.array([[fit.z for fit in fit_windows(tests, rng.permutation(bins), masks, TOTAL // 4)] for _ in range(300)])
    assert stats.kstest(z[:, 2], "norm").pvalue > 0.01
    matrix = compute_z_correlation(tests, fit_windows(tests, bins, masks, TOTAL // 4), masks, TOTAL // 4)
    assert np.abs(matrix - np.corrcoef(z.T)).max() < 0.3
    assert np.exp(compute_log_global_p(1.8, matrix)) == pytest.approx((z.max(axis=1) > 1.8).mean(), abs=0.08)


@pytest.mark.parametrize("z", [-1, 2, 9, 45])
def test_the_global_p_value_counts_independent_tests_only(z):
    assert compute_log_global_p(z, np.ones((6, 6))) == pytest.approx(special.log_ndtr(-z), abs=1e-6)
    expected = np.log(-np.expm1(6 * special.log_ndtr(z))) if z < 30 else special.log_ndtr(-z) + np.log(6)
    assert compute_log_global_p(z, np.eye(6)) == pytest.approx(expected, abs=0.02)


def test_the_range_starts_above_a_turn_on():
    rng = np.random.default_rng(0)
    mass = 2000 + rng.exponential(700, 500_000)
    assert compute_default_range(mass)[0] < 2010
    assert 2650 < compute_default_range(mass[mass > rng.normal(2500, 80, len(mass))])[0] < 3000


def test_top_scores_equal_those_of_a_stable_sort():
    rng = np.random.default_rng(0)
    for count in range(25):
        score = rng.integers(5, size=30).astype("float32")
        is_counted = rng.random(30) < 0.6
        ranked = np.argsort(-score, kind="stable")
        expected = ranked[np.cumsum(is_counted[ranked]) <= count]
        np.testing.assert_array_equal(np.flatnonzero(select_top_scores(score, is_counted, count)), np.sort(expected))
