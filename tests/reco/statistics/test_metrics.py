import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from reco.physics.topology import load_topology
from reco.statistics.assignment import compute_metrics, evaluate_assignments
from reco.statistics.weighted import compute_proportion, compute_quantiles, compute_roc_auc


def test_proportion_with_negative_weights():
    proportion = compute_proportion(np.array([True, True, False, True]), np.array([2.0, 1.0, 2.0, -1.0]))
    assert proportion["value"] == 0.5
    assert compute_proportion(np.arange(10_000) < 7000, np.ones(10_000))["error"] == pytest.approx(
        np.sqrt(0.21e-4), rel=1e-3
    )
    assert compute_proportion(np.array([], bool), np.array([]))["value"] is None


def test_a_negative_weight_cancels_an_event():
    assert compute_quantiles(np.array([1.0, 1, 2, 3, 4]), np.array([-1.0, 1, 1, 1, 1]), [0.5]) == [3]


def test_auc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    score = rng.integers(0, 9, 500)
    weights = rng.random(500)
    is_positive = rng.random(500) < score / 9
    assert compute_roc_auc(score, is_positive, weights) == pytest.approx(
        roc_auc_score(is_positive, score, sample_weight=weights)
    )


def test_efficiency_by_multiplicity_counts_every_event():
    topology = load_topology("ttbar")
    truth = np.array([[0, 1, 2, 3, 4, 5]] * 3 + [[0, 1, 2, 3, 4, -1], [0, 1, 2, 3, 4, 5]])
    assignment = np.array(
        [[3, 5, 4, 0, 2, 1], [1, 0, 2, 3, 4, 5], [0, 1, 2, 3, 4, 6], [0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5]]
    )
    results = evaluate_assignments(topology, assignment, truth)
    assert results["right"].tolist() == [True, False, False, False, True]
    assert results["right_jets"].tolist() == [True, True, False, False, True]
    events = {"weight": np.ones(5), "jets": np.array([6, 6, 7, 7, 8]), "complete": (truth >= 0).all(axis=1)}
    metrics = compute_metrics(topology, events, results | {"probability": np.linspace(0, 1, 5)})
    assert {jets: proportion["value"] for jets, proportion in metrics["efficiency"]["jets"].items()} == {
        "6": 0.5,
        "7": 0,
        "8": 1,
    }
    assert metrics["efficiency"]["at_least"]["7"]["value"] == 0.5
    assert metrics["particles"]["t1"]["value"] == metrics["particles"]["t2"]["value"] == 0.75
