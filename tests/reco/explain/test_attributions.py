import numpy as np
import pytest
import shap

from reco.explain.background import draw_background_indices
from reco.explain.baselines import build_baselines
from reco.explain.integration import integrate_gradients
from reco.explain.masks import compute_mask_curves
from reco.explain.pruning import prune_variables
from reco.explain.shapley import compute_importance, compute_shap_values
from reco.explain.variables import VariableMap
from tests.support.helpers import make_random_objects
from training.report.galleries import to_channel_magnitudes, to_heat_map, to_rgb

FIELDS = {"jets": ["pt", "eta", "phi", "mass", "btag"]}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_table(rows):
    return {"x": rows}, VariableMap.from_inputs({"x": rows}, {"x": [f"x{index}" for index in range(rows.shape[1])]})


def test_shap_values_equal_exact_enumeration_and_sum_to_the_output(rng):
    hidden_weights = rng.normal(size=(10, 16)) / 2
    output_weights = rng.normal(size=16)
    hidden_weights[7] = 0

    def predict(rows):
        return np.tanh(rows @ hidden_weights) @ output_weights

    inputs, variables = make_table(rng.normal(size=(50, 10)))
    background_indices = np.tile(np.arange(50), (8, 1))
    result = compute_shap_values(lambda batch: predict(batch["x"]), inputs, variables, background_indices, 16, rng)
    exact = shap.ExactExplainer(predict, inputs["x"])(inputs["x"][:8])
    assert np.abs(result.values - exact.values).max() < 0.02 * np.abs(exact.values).max()
    assert 0.5 < np.std(result.values - exact.values) / result.sampling_error < 2
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), predict(inputs["x"][:8]))
    assert compute_importance(result.values, np.ones(8))[0].argmin() == 7


@pytest.mark.parametrize("by_object", [False, True])
def test_padding_gets_zero_and_is_never_filled(rng, by_object):
    jets = make_random_objects(rng, 60, 6)
    jets[:30, 4:] = 0
    jets[30:40, 5:] = -999
    count_changes = set()

    def compute_value(batch):
        count_changes.update((batch["jets"][..., 0] > 0).sum(axis=1) - batch["count"])
        return np.sqrt(np.abs(batch["jets"][..., 0] * batch["jets"][..., 3]).sum(axis=1))

    inputs = {"jets": jets, "count": (jets[..., 0] > 0).sum(axis=1)}
    variables = VariableMap.from_inputs(inputs, FIELDS, by_object)
    result = compute_shap_values(compute_value, inputs, variables, draw_background_indices(inputs, 60, 5, rng), 1, rng)
    assert count_changes == {0}
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), compute_value(inputs), rtol=1e-6)
    is_used = jets[..., 0] > 0 if by_object else np.tile([True, False, False, True, False], (60, 1))
    np.testing.assert_array_equal(result.values != 0, is_used)


def test_regions_and_channels_conserve_the_sum_of_an_image(rng):
    inputs = {"image": rng.random((5, 9, 3, 2))}
    variables = VariableMap.from_inputs(inputs, {"image": ()})
    assert len(variables) == 4 * 3 + 2
    np.testing.assert_allclose(variables.sum_by_variable(inputs).sum(axis=1), inputs["image"].sum(axis=(1, 2, 3)))
    assert variables.compute_display_values(inputs)[0, -1] == pytest.approx(inputs["image"][0, ..., 1].mean())


def test_steps_concentrate_where_the_output_changes_sharply():
    def compute_gradient(batch):
        x = batch["x"]
        return np.arcsinh(1e3 * x[:, 0]) + 2 * x[:, 1], {"x": np.c_[1e3 / np.hypot(1, 1e3 * x[:, 0]), 0 * x[:, 1] + 2]}

    x = np.array([[1.0, 1.0], [0.0, 3.0], [0.0, 0.0]])
    result = integrate_gradients(compute_gradient, {"x": x}, {"x": np.zeros_like(x)})
    np.testing.assert_allclose(result.attributions["x"], [[np.arcsinh(1e3), 2], [0, 6], [0, 0]], rtol=0.015)
    assert (result.residual < 0.01).all()
    assert result.step_counts[1] < result.step_counts[0] < 200


def test_a_jump_is_attributed_to_the_variable_that_causes_it():
    def compute_gradient(batch):
        x = batch["x"]
        is_above = x[:, 0] > 0.3
        return x[:, 0] + is_above * x[:, 1], {"x": np.c_[np.ones(len(x)), is_above, np.zeros(len(x))]}

    result = integrate_gradients(
        compute_gradient, {"x": np.array([[1.0, 2.0, np.nan], [0.2, 2.0, np.nan]])}, {"x": np.zeros((2, 3))}
    )
    np.testing.assert_allclose(result.attributions["x"], [[1 + 0.3 * 2, 0.7 * 2, 0], [0.2, 0, 0]], atol=1e-3)
    assert (result.residual < 1e-3).all()
    assert result.uses_finite_differences.tolist() == [True, False]


def test_discrete_inputs_split_an_interaction_equally_and_do_not_cancel():
    def compute_gradient(batch):
        flags = batch["flags"]
        codes = batch["codes"]
        assert set(codes.ravel()) <= {11, 211}
        return 1.0 * (codes[:, 0] == 211) - (codes[:, 1] == 211) + 4 * flags.all(axis=1), {}

    inputs = {"codes": np.full((1, 2), 211), "flags": np.ones((1, 2), bool)}
    result = integrate_gradients(
        compute_gradient, inputs, {"codes": np.full((1, 2), 11), "flags": np.zeros((1, 2), bool)}
    )
    np.testing.assert_allclose(result.attributions["codes"], [[1, -1]])
    np.testing.assert_allclose(result.attributions["flags"], [[2, 2]])


def test_a_small_step_and_a_missing_value_are_attributed_despite_a_large_offset():
    def compute_gradient(batch):
        x = batch["x"]
        value = 1000 + 10 * x[:, 0] + 0.01 * np.floor(x[:, 1]) + 3 * np.isnan(x[:, 2]) + (x[:, 0] > 0.7)
        return value, {"x": np.tile([10.0, 0, 0], (len(x), 1))}

    result = integrate_gradients(
        compute_gradient, {"x": np.array([[1.0, 0.3, np.nan]])}, {"x": np.array([[0.0, 2.0, 1.0]])}
    )
    np.testing.assert_allclose(result.attributions["x"], [[11, -0.02, 3]], atol=1e-6)


def test_a_partly_stopped_gradient_is_corrected_in_few_steps(rng):
    def compute_gradient(batch):
        image = batch["image"]
        return image.sum(axis=(1, 2, 3)) + 5 * image[:, :4, :4].sum(axis=(1, 2, 3)), {"image": np.ones_like(image)}

    inputs = {"image": rng.random((3, 16, 16, 1))}
    result = integrate_gradients(
        compute_gradient, inputs, {"image": 0 * inputs["image"]}, VariableMap.from_inputs(inputs, {"image": ()})
    )
    expected = inputs["image"].copy()
    expected[:, :4, :4] *= 6
    np.testing.assert_allclose(result.attributions["image"], expected)
    assert result.step_counts.max() < 100


def test_the_residual_reports_a_nondeterministic_model(rng):
    def compute_gradient(batch):
        return batch["x"][:, 0] + rng.normal(size=len(batch["x"])), {"x": np.ones_like(batch["x"])}

    result = integrate_gradients(compute_gradient, {"x": np.ones((10, 1))}, {"x": np.zeros((10, 1))})
    assert np.median(result.residual) > 0.1


def test_negative_weights_cancel_in_the_importance():
    values = np.r_[np.ones(100), 5, 5][:, None]
    mean, error = compute_importance(values, np.r_[np.ones(101), -1])
    np.testing.assert_allclose([mean, error], [[1], [np.hypot(4, 4) / 100]])
    assert compute_importance(np.r_[np.zeros(100), 5][:, None], np.r_[np.ones(100), -1])[0] == 0
    assert compute_importance(np.array([[1.0], [3.0]]), np.array([1, -1]))[0] == 2  # the weights sum to 0


@pytest.mark.parametrize("baseline_type", ["zero", "noise", "blurred", "data"])
def test_a_baseline_preserves_objects_and_padding(rng, baseline_type):
    jets = make_random_objects(rng, 40, 5)
    jets[::2, 3:] = 0
    inputs = {"jets": jets, "image": rng.random((40, 6, 6, 1))}
    result = build_baselines(baseline_type, inputs, list(inputs), 30, rng)
    np.testing.assert_array_equal(result["jets"][..., 0] > 0, jets[:30, :, 0] > 0)
    assert np.mean(result["image"] != inputs["image"][:30]) > 0.8


@pytest.mark.parametrize("baseline_type", ["zero", "noise", "blurred", "data"])
def test_an_integer_baseline_differs_from_the_event_and_is_a_valid_code(rng, baseline_type):
    inputs = {"code": rng.choice([11, 211], (40, 1)), "codes": rng.choice([11, 211], (40, 3, 1))}
    for name, baselines in build_baselines(baseline_type, inputs, list(inputs), 40, rng).items():
        assert set(baselines.ravel()) == ({0} if baseline_type == "zero" else {11, 211})
        assert np.mean(baselines != inputs[name]) > 0.2


def test_a_constant_attribution_is_drawn_without_dividing_by_zero():
    with np.errstate(all="raise"):
        for to_colours in (to_rgb, to_heat_map, to_channel_magnitudes):
            assert np.isfinite(to_colours(np.zeros((2, 4, 4, 3)))).all()
        assert np.isfinite(to_rgb(np.ones((2, 4, 4, 1)))).all()


def test_the_correct_attribution_produces_the_smallest_mask(rng):
    def classify(images):
        return np.c_[1 - images[:, 2, 3, 0], images[:, 2, 3, 0]]

    images = np.zeros((200, 10, 10, 1))
    correct_attribution = np.zeros((200, 10, 10, 1))
    correct_attribution[:, 2, 3] = 1
    targets = np.ones(200, int)
    informed = compute_mask_curves(classify, images, images + 1, targets, correct_attribution, rng)
    uninformed = compute_mask_curves(classify, images, images + 1, targets, np.zeros_like(images), rng)
    assert (informed.min_sizes == 0.01).all()
    assert informed.scores == pytest.approx(0.995)
    assert uninformed.scores.mean() == pytest.approx(0.5, abs=0.06)


def test_pruning_finds_the_minimum_variable_count_between_grid_points(rng):
    inputs, variables = make_table(rng.normal(size=(2000, 60)))
    target = inputs["x"][:, :23].sum(axis=1)

    def compute_metric(batch):
        return np.corrcoef(batch["x"][:, :23].sum(axis=1), target)[0, 1]

    assert prune_variables(compute_metric, inputs, variables, np.arange(60), rng).min_variable_count == 23
