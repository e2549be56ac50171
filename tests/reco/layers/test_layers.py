import numpy as np
import pytest

from reco.layers.cola import CoLa
from reco.layers.column_scaling import ColumnScaling
from reco.layers.lola import LoLa
from reco.layers.pixel_scaling import PixelScaling

VECTORS = np.array([[[3, 4, 0, 13], [0, 0, 1, 1], [1, 0, 0, 2]]], "float32").swapaxes(1, 2)


def test_cola_appends_combinations_to_its_input_vectors():
    actual = np.asarray(CoLa(4)(VECTORS))[0].T
    np.testing.assert_array_equal(actual[:3], VECTORS[0].T)
    np.testing.assert_array_equal(actual[3:], [[3, 4, 1, 14], [4, 4, 0, 15], [1, 0, 1, 3], [4, 4, 1, 16]])


def test_lola_computes_masses_pt_energies_and_minkowski_distances():
    layer = LoLa()
    layer.build(VECTORS.shape)
    layer.energy_change.assign([[0, 10, 0], [0, 0, 0], [0, 0, 0]])
    layer.distance_change.assign([[2, 2, 2], [-1, -1, -1], [-1, -1, -1]])  # only the distance to the first vector
    expected = [[144, 0, 3], [5, 0, 1], [13, 14, 2], [0, 12**2 - 26, 11**2 - 20]]
    np.testing.assert_allclose(np.asarray(layer(VECTORS)).reshape(4, 3), expected, atol=0.011)


def test_column_scaling_is_robust_to_sentinels_and_separates_missing_values():
    rng = np.random.default_rng(0)
    rows = np.stack([np.where(rng.random(1000) < 0.8, -999, rng.random(1000)), rng.random(1000), np.ones(1000)], axis=1)
    rows[::3, 1] = np.nan
    layer = ColumnScaling()
    layer.build(rows.shape)
    layer.adapt(rows)
    actual = np.asarray(layer(np.array([[0.2, 0, 1], [0.8, np.inf, 3e38], [np.nan, np.nan, -3e38]], "float32")))
    assert actual[1, 0] - actual[0, 0] > 1
    assert actual[1, 1] == actual[2, 1] < actual[0, 1] - 1
    assert actual[2, 0] == 0
    assert not actual[:, 2].any()


def test_pixel_scaling_uses_a_typical_hit_as_its_width_and_handles_a_dead_channel():
    images = np.zeros((10, 4, 4, 2), "float32")
    images[:, 0, 0, 0] = 5e3
    layer = PixelScaling()
    layer.build(images.shape)
    layer.adapt(images)
    images[0, 1, 1] = np.nan
    assert np.asarray(layer(images))[0].sum() == pytest.approx(np.arcsinh(1))
