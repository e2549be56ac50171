"""Truth matching. The truth is one jet index for each product, or -1."""

import numpy as np

from jetwright.arrays import ArrayDict
from reco.physics.kinematics import compute_delta_r, is_object

MATCH_RADIUS = 0.4


def match_quarks(jets: np.ndarray, quarks: np.ndarray, radius: float = MATCH_RADIUS) -> np.ndarray:
    """Match `quarks` [events, quarks, fields] to `jets` one to one, in ascending ΔR up to `radius`."""
    distances = _compute_distances(jets, quarks)
    event_count, quark_count, jet_count = distances.shape
    events = np.arange(event_count)
    truth = np.full((event_count, quark_count), -1)
    for _ in range(quark_count):
        quark, jet = np.divmod(distances.reshape(-1, quark_count * jet_count).argmin(axis=1), jet_count)
        is_matched = distances[events, quark, jet] < radius
        truth[events[is_matched], quark[is_matched]] = jet[is_matched]
        distances[events, quark] = np.inf
        distances[events, :, jet] = np.inf
    return truth


def convert_parton_labels(labels: np.ndarray, product_count: int) -> np.ndarray:
    """Convert 1-based parton `labels` [events, jets] to jet indices. A label on two jets matches neither."""
    has_label = labels[:, None, :] == np.arange(1, product_count + 1)[:, None]  # [events, products, jets]
    return np.where(has_label.sum(axis=2) == 1, has_label.argmax(axis=2), -1)


def unmatch_merged_products(truth: np.ndarray) -> np.ndarray:
    """Set products that have the same jet to -1, since no assignment of distinct jets is correct for them."""
    by_product = np.ascontiguousarray(truth.T)
    return np.where((by_product[:, None] == by_product).sum(axis=0, dtype="int8").T > 1, -1, truth)


def compute_match_quality(jets: np.ndarray, quarks: np.ndarray, truth: np.ndarray) -> ArrayDict:
    """Return each quark's ΔR to the nearest jet, and pt(matched jet) / pt(quark). Not finite without such a jet."""
    pt_ratio = np.take_along_axis(jets[..., 0], truth, axis=1) / quarks[..., 0]
    return {"delta_r": _compute_distances(jets, quarks).min(axis=2), "pt_ratio": np.where(truth >= 0, pt_ratio, np.nan)}


def _compute_distances(jets: np.ndarray, quarks: np.ndarray) -> np.ndarray:
    """Return ΔR [events, quarks, jets], which is infinite for padding."""
    delta_r = compute_delta_r(np, quarks[..., 1:2], quarks[..., 2:3], jets[:, None, :, 1], jets[:, None, :, 2])
    return np.where(is_object(np, quarks) & is_object(np, jets).swapaxes(1, 2), delta_r, np.inf)
