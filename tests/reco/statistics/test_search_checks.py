"""Duplicate rows, the closure test and upper limits."""

import numpy as np
import pytest
from scipy import optimize, stats

from reco.statistics.closure import check_closure
from reco.statistics.duplicates import find_duplicates
from reco.statistics.limits import compute_excess_limits, find_excluded_strength
from reco.statistics.windows import plan_tests

BIN_COUNT = 28
RESONANCE = range(12, 16)


def make_rows(count, decimals):
    rng = np.random.default_rng(0)
    mass = rng.exponential(3, count)
    return np.c_[mass, mass / 3 + rng.normal(size=count), rng.random(count)].round(decimals)


def test_copies_are_distinguished_from_coincidences():
    continuous = make_rows(5000, 6)
    continuous[0, 1] = np.nan
    assert not find_duplicates(continuous).occurrences.any()
    duplicates = find_duplicates(np.tile(continuous, (3, 1)))
    np.testing.assert_array_equal(duplicates.occurrences, np.repeat([0, 1, 2], 5000))
    assert not duplicates.is_coarse
    for decimals in (0, 1):
        assert find_duplicates(make_rows(20_000, decimals))[1:] == (True, False)
    assert find_duplicates(np.tile(make_rows(5000, 1), (4, 1)))[1:] == (True, True)


def run_closure(seed, compute_factors):
    """Each test passes a random 5% of the events, times `compute_factors(test, bins)`."""
    rng = np.random.default_rng(seed)
    total = np.full(BIN_COUNT, 2000)
    bins = np.repeat(np.arange(BIN_COUNT), total)
    tests = plan_tests(total, [0.05])
    masks = np.array([rng.random(len(bins)) < 0.05 * compute_factors(test, bins) for test in tests])
    return check_closure(tests, bins, masks, total, RESONANCE)


@pytest.mark.parametrize("seed", range(5))
def test_closure_accepts_a_resonance_and_rejects_a_bias_in_every_window(seed):
    resonance = run_closure(seed, lambda test, bins: 1 + 5 * np.isin(bins, RESONANCE))
    assert resonance.passed
    assert len(resonance.control_z) == 4
    assert not run_closure(seed, lambda test, bins: 1 + 0.3 * np.isin(bins, test.window)).passed
    assert not run_closure(seed, lambda test, bins: 1 + 0.5 * (-1) ** bins).passed


@pytest.mark.parametrize(("background", "error", "pull"), [(1e4, 100, -1.5), (1e6, 400, 8)])
def test_limits_approach_the_gaussian_formula(background, error, pull):
    sigma = np.sqrt(background + error**2)

    def compute_gaussian_limit(z):
        return sigma * optimize.brentq(lambda mu: stats.norm.cdf(z - mu) / stats.norm.cdf(z) - 0.05, 0, 20)

    expected = [compute_gaussian_limit(z) for z in (pull, -2, -1, 0, 1, 2)]
    actual = compute_excess_limits(round(background + pull * sigma), background, error)
    np.testing.assert_allclose(actual, expected, rtol=0.03)


@pytest.mark.parametrize(("observed", "background", "error"), [(0, 5.0, 2.0), (900, 30.0, 8.0)])
def test_limits_at_small_backgrounds_are_ordered(observed, background, error):
    limit, *expected = compute_excess_limits(observed, background, error)
    assert max(observed - background, 0) < limit < 1.1 * observed + 10
    assert expected[0] > 0 and expected == sorted(expected)


def test_excluded_strength_is_the_last_crossing():
    strengths = np.array([100, 200, 400, 800])
    excesses = np.array([12, 5, 25, 125])
    assert find_excluded_strength(strengths, excesses, 10) == 250
    assert find_excluded_strength(strengths, excesses, 3) == 25
    assert find_excluded_strength(strengths, excesses, 200) is None
