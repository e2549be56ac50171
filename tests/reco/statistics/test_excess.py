import numpy as np
import pytest
from scipy.stats import multivariate_normal

from reco.statistics.excess import WeightedPoints, find_bumps


def make_points(*samples):
    inputs = np.concatenate(samples)
    return WeightedPoints(inputs, np.ones(len(inputs)))


def fit_signal(rng, signal, background_count=10_000):
    """Return one member's bumps for `signal` on a unit Gaussian background."""
    data = make_points(rng.normal(size=(background_count, signal.shape[1])), signal)
    reference = make_points(rng.normal(size=(3 * background_count, signal.shape[1])))
    return find_bumps(data, reference, 1, 0)[0]


def compute_excess(bumps, inputs):
    return sum(np.exp(offset + inputs @ linear - (inputs @ form * inputs).sum(1) / 2) for offset, linear, form in bumps)


def compute_efficiency(bumps, signal, rng):
    """Return the efficiency for `signal` at a background efficiency of 0.01."""
    threshold = np.quantile(compute_excess(bumps, rng.normal(size=(20_000, signal.shape[1]))), 0.99)
    return np.mean(compute_excess(bumps, signal) > threshold)


@pytest.mark.parametrize("cluster_count", [1, 2, 3])
def test_each_cluster_gets_one_bump(cluster_count):
    rng = np.random.default_rng(cluster_count)
    centres = np.array([[1.5, 1.5, -1, 0.5], [-1.2, -0.5, 1.2, -1], [0.5, -1.5, -1, 1]])[:cluster_count]
    clusters = [rng.normal(centre, 0.2, (count, 4)) for centre, count in zip(centres, (400, 100, 80), strict=False)]
    bumps = fit_signal(rng, np.concatenate(clusters))
    assert len(bumps) == cluster_count
    assert min(compute_efficiency(bumps, cluster, rng) for cluster in clusters) > 0.85


@pytest.mark.parametrize("background_count", [10_000, 70_000], ids=["all_events", "subsampled"])
def test_a_broad_excess_matches_the_density_ratio(background_count):
    rng = np.random.default_rng(0)
    signal = multivariate_normal([1, -1, 0.5], 0.5)
    bumps = fit_signal(rng, signal.rvs(background_count // 5, rng), background_count)
    points = signal.rvs(1000, rng)
    expected = signal.pdf(points) / multivariate_normal(np.zeros(3)).pdf(points) / 5
    assert np.median(np.abs(np.log(compute_excess(bumps, points) / expected))) < 0.15


def test_a_diagonal_ridge_is_fitted_with_a_correlation():
    rng = np.random.default_rng(0)
    bumps = fit_signal(rng, rng.normal([0.5, -0.5, 1], 0.1, (400, 3)) + rng.normal(size=(400, 1)) * [0.6, 0.6, 0])
    assert len(bumps) == 1
    curvature = bumps[0].curvature
    assert curvature[0, 1] / np.sqrt(curvature[0, 0] * curvature[1, 1]) < -0.9


@pytest.mark.parametrize("input_count", [1, 2, 3, 12])
def test_background_gives_one_bump_per_member_with_no_negative_curvature(input_count):
    rng = np.random.default_rng(input_count)
    members = find_bumps(*(make_points(rng.normal(size=(count, input_count))) for count in (2000, 6000)), 3, 0)
    assert [len(member) for member in members] == [1, 1, 1]
    assert min(np.linalg.eigvalsh(bump.curvature).min() for (bump,) in members) > -0.1


def test_an_excess_that_negative_weights_cancel_is_ignored():
    rng = np.random.default_rng(0)
    signal = rng.normal([1, 1, -1], 0.2, (150, 3))
    cancelled = rng.normal([-1, -1, 1], 0.2, (600, 3))
    inputs = np.r_[rng.normal(size=(10_000, 3)), signal, cancelled]
    data = WeightedPoints(inputs, np.r_[np.ones(10_450), -np.ones(300)])
    (bumps,) = find_bumps(data, make_points(rng.normal(size=(30_000, 3))), 1, 0)
    assert compute_efficiency(bumps, signal, rng) > 0.85
    assert np.median(compute_excess(bumps, cancelled)) < 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["constant", "binary", "disjoint", "tiny"])
def test_degenerate_samples_give_finite_bumps(kind):
    rng = np.random.default_rng(0)
    data, reference = rng.normal(size=(2, 2000, 3))
    samples = {
        "constant": (0 * data, 0 * reference),
        "binary": (np.sign(data + 0.5), np.sign(reference)),
        "disjoint": (np.full_like(data, 3.6), reference),
        "tiny": (data[:2], reference[:3]),
    }
    for member in find_bumps(*map(make_points, samples[kind]), 2, 0):
        assert all(np.isfinite(values).all() for bump in member for values in bump)
