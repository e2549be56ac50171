import numpy as np
import pytest

from reco.monitoring.closed_form import ClosedFormDetectors
from reco.monitoring.flattening import Flattening
from reco.monitoring.pca_distance import PcaDistance
from reco.monitoring.spec import MonitorSpec
from tests.support.helpers import make_maps


def fit_detectors(normal, **spec_fields):
    """Return a function from samples to each detector's heat maps [samples, rows, columns], by name."""
    spec = MonitorSpec(image=normal.shape[1:], patch=8, **spec_fields)
    flattening = Flattening(spec)
    flattening.adapt(normal)
    layer = ClosedFormDetectors(spec)
    layer(normal[:1], flattening(normal[:1]))
    layer.adapt(normal, np.asarray(flattening(normal)))

    def compute_heat_maps(samples):
        heat_maps = np.moveaxis(np.asarray(layer(samples, flattening(samples))[0]), 3, 0)
        return dict(zip(["pixels", *layer.detectors], heat_maps, strict=True))

    return compute_heat_maps


@pytest.fixture(scope="module")
def compute_map_scores():
    return fit_detectors(make_maps(60, 1)[..., None], scaling="reference")


@pytest.mark.parametrize(
    ("detector", "region", "gain", "offset", "expected_patch"),
    [
        ("pixels", np.s_[18, 2], 0, 0, (2, 0)),
        ("pixels", np.s_[3, 4], 1, 50, (0, 0)),  # in the dead region
        ("rows", np.s_[1], 0.92, 0, (0,)),
        ("columns", np.s_[:, 16], 1.08, 0, (2,)),
        ("small_regions", np.s_[16:, 14:], 0.9, 0, (2, 2)),
        ("waves", np.s_[:, ::2], 0.97, 0, ()),
        ("summary", np.s_[:], 3, 0, ()),
    ],
)
def test_map_faults_are_detected_and_localised(compute_map_scores, detector, region, gain, offset, expected_patch):
    samples = make_maps(100, 2)[..., None]
    samples[-1][region] = gain * samples[-1][region] + offset
    heat_maps = compute_map_scores(samples)[detector]
    assert heat_maps[-1].max() > heat_maps[:-1].max()
    patch = np.unravel_index(heat_maps[-1].argmax(), (3, 3))
    assert (patch[1:] if detector == "columns" else patch[: len(expected_patch)]) == expected_patch


@pytest.mark.parametrize(("time_axis", "logarithm"), [(1, True), (0, False)])
def test_constant_ripple_is_detected_despite_interference_lines(time_axis, logarithm):
    rng = np.random.default_rng(0)
    band = np.linspace(0, 1, 64)
    bandpass = (1 + rng.uniform(0, 1, (120, 1)) * band) * np.where(rng.random((120, 64)) < 0.03, 3, 1)
    bandpass[-10:] *= 1 + 0.05 * np.sin(40 * band)
    samples = (bandpass[:, None, :, None] * rng.normal(1, 0.02, (120, 20, 64, 1))).astype("float32")
    samples = samples.swapaxes(1, 1 + time_axis) if logarithm else np.log(samples)
    compute_heat_maps = fit_detectors(samples[:60], scaling="median", time_axis=time_axis, logarithm=logarithm)
    scores = compute_heat_maps(samples[60:])["bandpass_waves"].max(axis=(1, 2))
    assert scores[-10:].min() > scores[:-10].max()


@pytest.mark.parametrize(("shape", "scaling"), [((1, 30, 1), "reference"), ((30, 1, 2), "median")])
def test_scores_are_finite_for_narrow_images_and_extreme_pixels(shape, scaling):
    samples = np.ones((8, *shape), "float32")
    compute_heat_maps = fit_detectors(samples, scaling=scaling)
    samples[:4, 0, 0, 0] = [np.nan, np.inf, 3e38, -3e38]
    samples[4] = 0
    assert np.isfinite(list(compute_heat_maps(samples).values())).all()


def test_pca_distance_is_the_mahalanobis_distance_for_few_features():
    features = np.array([[2, 0], [-2, 0], [0, 1], [0, -1]] * 3, "float32")  # variances 2 and 0.5
    layer = PcaDistance()
    layer.build((None, 2))
    layer.adapt(features)
    np.testing.assert_allclose(layer(np.array([[4, 1]], "float32")), [(16 / 2 + 1 / 0.5) / 2], rtol=1e-3)
