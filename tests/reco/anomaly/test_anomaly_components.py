import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier

from reco.anomaly.bumps import Bumps
from reco.anomaly.encoder import Encoder
from reco.anomaly.gaussian_mixture import GaussianMixture
from reco.anomaly.gaussianise import Gaussianise
from reco.anomaly.spec import AnomalySpec
from reco.anomaly.trees import Trees
from reco.anomaly.weakly_supervised import WeaklySupervised
from reco.physics.dijet import compute_dijet_variables
from reco.statistics.anomaly import compute_significance_improvement
from reco.statistics.bump_fit import Bump
from reco.statistics.excess import WeightedPoints, find_bumps
from reco.statistics.regions import Regions


def test_dijet_variables_match_reference_values():
    heavy = [0, 400, 0, 300, 0.5, 0.1, 0.05]
    light = [0, -30, 40, 120, 0, 0, 0]
    actual = compute_dijet_variables(np, np.array([heavy + light, light + heavy], "float32"))
    expected = {"m_light": 120, "delta_m": 180, "tau21_heavy": 0.2, "tau32_heavy": 0.5, "tau21_light": 0}
    expected |= {"mjj": np.sqrt(630**2 - 370**2 - 40**2), "delta_r": np.hypot(np.log(3), np.pi)}
    for name, value in expected.items():
        assert actual[name][:, 0] == pytest.approx([value] * 2, rel=1e-5)


def test_each_side_band_is_weighted_to_half_of_the_window():
    mass = np.array([0, 1, 1.5, 1.9, 2, 2.5, 3, 4, np.nan])
    actual = Regions((1, 2, 3, 4)).compute_band_weights(mass, np.array([1, 1, 1, 2, 5, 3, 1, 1, 1.0]))
    assert actual.tolist() == [0, 1, 1, 2, 0, 0, 4, 0, 0]


def test_gaussianise_returns_unit_gaussians_and_preserves_ties():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.exponential(1e3, 20_000), rng.random(20_000) < 0.5, np.ones(20_000)].astype("float32")
    layer = Gaussianise()
    layer.build(rows.shape)
    layer.adapt(rows, np.ones(len(rows)))
    actual = np.asarray(layer(rows))
    assert stats.kstest(actual[:, 0], "norm").statistic < 0.005
    assert [len(np.unique(column)) for column in actual.T[1:]] == [2, 1]
    assert np.abs(np.asarray(layer(np.array([[np.nan, 3e38, -np.inf]], "float32")))).max() < 3.61


def test_the_tree_layer_matches_scikit_learn_including_at_thresholds():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 3)).astype("float32")
    labels = rows[:, 0] * rows[:, 1] > rng.normal(size=3000)
    estimators = [HistGradientBoostingClassifier(max_iter=size, max_depth=size).fit(rows, labels) for size in (1, 7)]
    layer = Trees.from_estimators(estimators)
    rows = np.r_[rows, np.repeat(np.asarray(layer.tables["threshold"])[:, None], 3, axis=1)]
    expected = np.transpose([estimator.decision_function(rows) for estimator in estimators])
    np.testing.assert_allclose(layer(rows), expected, atol=1e-5)


def test_the_mixture_is_a_normalised_density():
    layer = GaussianMixture()
    layer.build((None, 1))
    layer.adapt(np.random.default_rng(0).normal([[-3], [3]], 1, (2, 150)).reshape(-1, 1), 0)
    density = np.exp(-np.asarray(layer(np.linspace(-10, 10, 2001, dtype="float32")[:, None])))
    assert density.sum() / 100 == pytest.approx(1, abs=1e-3)
    assert density[700] > 5 * density[1000]


@pytest.mark.parametrize("seed", range(3))
def test_find_bumps_locates_a_bump_among_uninformative_inputs(seed):
    rng = np.random.default_rng(seed)
    signal_columns = rng.choice(8, 3, replace=False)
    centre = rng.uniform(-1.8, 1.8, 3)
    signal = rng.normal(size=(150, 8))
    signal[:, signal_columns] = rng.normal(centre, 0.2, (150, 3))
    data = np.r_[rng.normal(size=(20_000, 8)), signal]
    reference = rng.normal(size=(80_000, 8))
    ((bump,),) = find_bumps(
        WeightedPoints(data, np.ones(len(data))), WeightedPoints(reference, np.full(80_000, 0.3)), 1, seed
    )
    np.testing.assert_allclose(
        bump.linear[signal_columns] / bump.curvature.diagonal()[signal_columns], centre, atol=0.2
    )


def test_the_bumps_layer_sums_each_members_correlated_bumps():
    flat = Bump(np.log(2), np.zeros(3), np.zeros((3, 3)))
    ridge = Bump(1.0, np.array([0.5, 0, 0]), np.array([[2.0, 0, -1], [0, 4, 0], [-1, 0, 2]]))
    layer = Bumps.from_bumps([[flat, ridge], [flat, flat]])
    member_scores = layer(np.float32([[1, 0.5, 2]]))
    ridge_excess = np.exp(1 + 0.5 - (2 + 1 + 8 - 4) / 2)
    np.testing.assert_allclose(np.exp(member_scores), [[2 + ridge_excess, 4]], rtol=1e-5)
    np.testing.assert_allclose(np.exp(layer.combine_members(member_scores)), [3 + ridge_excess / 2], rtol=1e-5)


def test_significance_improvement_requires_enough_background_events():
    score = np.r_[np.arange(1000.0), np.full(50, 2000), np.full(50, 899.5)]
    actual = compute_significance_improvement(score, np.arange(1100) >= 1000, np.ones(1100))
    assert actual["max_sic"] == pytest.approx(max(0.5 / np.sqrt(0.025), 1 / np.sqrt(0.1)))
    assert actual["sic"]["0.01"] is None


def test_the_encoder_does_not_amplify_the_rounding_error_of_a_repeated_value():
    rng = np.random.default_rng(0)
    latent = rng.logistic(size=(50_000, 1))
    latent = np.where(latent < -3, -3 + rng.normal(0, 1e-4, latent.shape), latent).astype("float32")
    encoder = Encoder(1, decorrelated=True)
    encoder.adapt_output_scaling(latent, np.ones(len(latent)))
    grid = np.linspace(-3.1, -2.9, 2001, dtype="float32")[:, None]
    assert np.diff(encoder.finish(grid), axis=0).max() < 10 * 1e-4
    assert np.quantile(encoder.finish(latent), [0.16, 0.84]) == pytest.approx([-1, 1], abs=0.03)


def test_is_near_threshold_selects_only_events_at_a_tree_threshold():
    rows = np.random.default_rng(0).normal(size=(2000, 1)).astype("float32")
    encoder = Encoder(1, decorrelated=False)
    spec = AnomalySpec(features=["x"], variables=["x"])
    encoder.adapt_output_scaling(rows, np.ones(len(rows)))
    stump = HistGradientBoostingClassifier(max_iter=1, max_depth=1).fit(np.asarray(encoder(rows)), rows[:, 0] > 0.5)
    model = WeaklySupervised(spec, encoder, Trees.from_estimators([stump]))
    grid = np.linspace(0.4, 0.6, 4001, dtype="float32")
    near_threshold = grid[model.is_near_threshold({"features": grid[:, None]})]
    discontinuity = grid[np.diff(model.predict_scores(grid[:, None])).argmax()]
    assert near_threshold.min() < discontinuity < near_threshold.max() < near_threshold.min() + 1e-3
