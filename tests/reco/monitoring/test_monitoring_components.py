import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.events.hashing import TEST, TRAIN, VALIDATION
from reco.io.schema.labels import Faults
from reco.monitoring.bank import Bank
from reco.monitoring.flattening import Flattening, select_scaling
from reco.monitoring.patches import extract_patches
from reco.monitoring.spec import MonitorSpec
from reco.statistics.monitoring import compute_metrics
from tests.support.helpers import make_maps, make_spectrograms
from training.tasks.monitoring.splits import select_calibration_samples, split_by_class


def test_select_scaling_minimises_the_residual():
    spectrograms = make_spectrograms(30, 0)
    for samples, expected in [
        (spectrograms, ("median", 0, True)),
        (spectrograms.swapaxes(1, 2), ("median", 1, True)),
        (np.log(spectrograms / 1e6), ("median", 0, False)),
        (make_maps(30, 0)[..., None], ("reference", 0, True)),
    ]:
        spec = select_scaling(MonitorSpec(image=samples.shape[1:]), samples, None)
        assert (spec.scaling, spec.time_axis, spec.logarithm) == expected


@pytest.mark.parametrize("scaling", ["median", "reference", "percentiles"])
def test_dead_and_constant_channels_scale_to_zero(scaling):
    normal = make_spectrograms(30, 0)
    layer = Flattening(MonitorSpec(image=normal.shape[1:], scaling=scaling))
    layer.adapt(normal)
    faulty = normal[:5].copy()
    faulty[0, ..., 0] = 0
    faulty[1, ..., 1] = 5
    faulty[2, :, 7] = 0
    faulty[3, 3] = np.nan
    faulty[4, 2, 2] = 3e38
    actual = np.asarray(layer(faulty))
    assert ((actual >= 0) & (actual <= 1)).all()
    assert not any(region.any() for region in (actual[0, ..., 0], actual[1, ..., 1], actual[2, :, 7], actual[3, 3]))
    assert 0.3 < np.median(layer(normal)) < 0.7
    np.testing.assert_allclose(layer(normal * 1000), layer(normal), atol=1e-4)


@given(st.integers(1, 30), st.integers(1, 30))
def test_patches_cover_every_pixel(height, width):
    spec = MonitorSpec(image=(height, width, 2), patch=8)
    pixels = np.arange(2 * height * width * 2, dtype="float32").reshape(2, height, width, 2)
    patches = np.asarray(extract_patches(pixels, spec)).reshape(2, *spec.grid, 8, 8, 2)
    assert set(patches[1].ravel()) == set(pixels[1].ravel())
    np.testing.assert_array_equal(patches[0, 0, 0, :height, :width], pixels[0, :8, :8])


def test_the_bank_is_bounded_and_retains_rare_points():
    rng = np.random.default_rng(0)
    points = np.r_[rng.normal(size=(5000, 3)), [[30, 0, 0]]].astype("float32")
    bank = Bank(64)
    bank.build((None, 3))
    bank.adapt(points)
    rare_distance, outlier_distance = np.asarray(bank(np.array([[30, 0, 0], [0, 30, 0]], "float32")))
    assert bank.points.shape == (3, 64)
    assert rare_distance < 0.01 < 3 < outlier_distance


def test_fault_labels_are_normalised():
    labels = ["", "Normal", 0.0, "hot", "dead - HOT", -1, " hot "]
    faults = functools.reduce(Faults.add_label, labels, Faults())
    actual = [faults.encode_label(label) for label in labels]
    assert (actual, faults.names) == ([0, 0, 0, 1, 3, 4, 1], ["hot", "dead", "-1"])


def test_every_class_is_in_every_split_regardless_of_order():
    keys = np.r_[np.arange(100), 99].astype("uint64")
    labels = np.c_[keys >= 95, (keys >= 60) & (keys < 97)]
    splits = split_by_class(keys, labels, keys < 10)
    for class_mask in labels.T:
        assert set(splits[class_mask]) == {TRAIN, VALIDATION, TEST}
    assert splits[-1] == splits[-2]
    assert set(splits[:10]) == {TEST} != set(splits[10:60]) == {TRAIN, VALIDATION}
    np.testing.assert_array_equal(split_by_class(keys[::-1], labels[::-1], keys[::-1] < 10), splits[::-1])


def test_calibration_samples_are_normal_and_share_no_key_with_the_others():
    keys = np.r_[np.arange(40), np.arange(30)].astype("uint64")
    is_calibration = select_calibration_samples(keys, keys < 30)
    assert len(set(keys[is_calibration])) == 20
    assert keys[is_calibration].max() < 30
    assert not set(keys[is_calibration]) & set(keys[~is_calibration])


def test_metrics_match_reference_values():
    """Of 100 normal samples, one is flagged; of class `a`, one is identified and one missed; `new` is unknown."""
    verdict = np.r_[np.zeros(99), 2, 2, 0, 1]
    labels = np.zeros((103, 2), bool)
    labels[100:102, 0] = labels[102, 1] = True
    samples = {"verdict": verdict, "labels": labels, "score": labels.any(axis=1) * 1.0}
    actual = compute_metrics(["A", "new"], ["normal", "unknown", "a"], samples | {"class_scores": np.ones((103, 2))})
    assert [actual[key]["value"] for key in ("false_alarms", "flagged", "named")] == pytest.approx([0.01, 2 / 3, 2 / 3])
    assert actual["confusion"] == {"normal": [99, 0, 1], "A": [1, 0, 1], "new": [0, 1, 0]}
    assert actual["auprc"]["value"] == 1
    assert 0.4 < actual["classes"]["A"]["f2"]["value"] < 0.6 < actual["classes"]["new"]["f2"]["value"]
