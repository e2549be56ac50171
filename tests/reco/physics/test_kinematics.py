import numpy as np
import pytest

from reco.physics.kinematics import compute_combined_mass, compute_delta_r, is_object
from reco.physics.matching import convert_parton_labels, match_quarks, unmatch_merged_products


def test_combined_mass_equals_analytic_value():
    jets = np.array([[[40, 0, 0, 0], [40, 0, np.pi, 0], [30, 1, 0, -1e-5]]])
    assert compute_combined_mass(jets, np.array([[0, 1]])) == pytest.approx(80)
    assert compute_combined_mass(jets, np.array([[0, 2]])) == pytest.approx(np.sqrt(2 * 40 * 30 * (np.cosh(1) - 1)))
    assert np.isnan(compute_combined_mass(jets, np.array([[0, -1]])))


def test_delta_r_wraps_phi():
    assert compute_delta_r(np, 0.0, np.pi - 0.15, 0.4, 0.15 - np.pi) == pytest.approx(0.5)


@pytest.mark.parametrize("pt", [0, -9, -99, -999, 1e11, np.nan, np.inf])
def test_padding_is_not_an_object(pt):
    rows = np.array([[pt, 0, 0, 0], [30, 0, 0, -1e-5], [30, np.inf, 0, 0]], "float32")
    assert is_object(np, rows)[:, 0].tolist() == [False, True, False]


def test_closest_pair_matches_first_and_one_to_one():
    jets = np.array([[[50, 0.0, 0], [50, 0.45, 0], [0, 2.0, 0]]], "float32")
    quarks = np.array([[[50, 0.2, 0], [50, 0.05, 0], [50, 2.0, 0]]], "float32")
    assert match_quarks(jets, quarks).tolist() == [[1, 0, -1]]


def test_ambiguous_truth_is_unmatched():
    assert convert_parton_labels(np.array([[2, 1, 1, 0, 3]]), 4).tolist() == [[-1, 0, 4, -1]]
    assert unmatch_merged_products(np.array([[0, 0, 1, -1]])).tolist() == [[-1, -1, 1, -1]]
