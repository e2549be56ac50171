import numpy as np
import pytest

from reco.statistics.excess import WeightedPoints
from training.tasks.anomaly.resampling import MIN_SAMPLE_SIZE, cancel_negative_weights, draw_unweighted_rows
from training.workflows.resonance_search.plan import Scan, SearchOptions


def test_cancelled_weights_preserve_the_density():
    rng = np.random.default_rng(0)
    values = np.r_[rng.uniform(0, 2, 4000), rng.uniform(1, 2, 2000)][:, None]
    weights = 2e5 * np.r_[np.ones(5000), -np.ones(1000)]
    result = cancel_negative_weights(WeightedPoints(values, weights), seed=0)
    assert result.min() >= 0
    assert result[values[:, 0] > 1].sum() / result.sum() == pytest.approx(0.5, abs=0.03)  # 0.6 if clipped


def test_unweighted_sample_has_a_minimum_size():
    rows = draw_unweighted_rows(np.r_[np.full(10, 1e9), np.ones(290)], np.random.default_rng(0))
    assert len(rows) == MIN_SAMPLE_SIZE
    assert set(range(10)) <= set(rows)


def test_search_counts_events_despite_a_generator_weight(caplog):
    rng = np.random.default_rng(0)
    table = {"mjj": 1000 + rng.exponential(400, 30_000), "x": rng.normal(size=30_000)}
    scan = Scan.from_inputs(table | {"genWeight": rng.choice([-5.0, 0.0, 5.0], 30_000)}, SearchOptions())
    assert "genWeight is not applied" in caplog.text
    np.testing.assert_array_equal(scan.values, Scan.from_inputs(table, SearchOptions()).values)
