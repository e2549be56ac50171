"""Transforms a search's variables so that the background's distribution is the same at every mass."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from reco.layers.batches import map_tensor_batches
from reco.statistics import windows
from reco.statistics.excess import WeightedPoints
from training.tasks.anomaly.weak_supervision_keras import BackgroundTemplate
from training.workflows.resonance_search.plan import Scan, SearchOptions

DRIFT_EVENTS_PER_BIN = 1000
DRIFT_EDGES = (-2, -1, 0, 1, 2)  # of the encoded value: a kinematic edge moves only one tail


@dataclass(frozen=True)
class Encoding:
    """Each variable is a unit Gaussian. The rows are the scan's events, followed by any additional ones."""

    values: np.ndarray
    attenuations: dict[range, np.ndarray]  # each window's factor for each variable

    def attenuate_values(self, window: range, seed: int) -> np.ndarray:
        """Mix noise into the variables that measure the mass, which leaves each a unit Gaussian.

        An error of the flow shifts a variable in proportion to its drift, and a classifier would select that error.
        """
        factors = self.attenuations[window].astype("float32")
        noise = np.random.default_rng([seed, 1]).standard_normal(self.values.shape, "float32")
        return np.asarray(factors * self.values + np.sqrt(1 - factors**2) * noise)


def encode_events(scan: Scan, options: SearchOptions, extra_values: np.ndarray) -> Encoding:
    """Encode the events of `scan`, and `extra_values`, which do not affect the encoding."""
    event_count = len(scan.values)
    values = np.concatenate([scan.values, extra_values])
    values[:, 1:] = _compute_normal_scores(values[:, 1:], event_count, np.random.default_rng(options.seed))
    if options.method == "cwola":
        return Encoding(values[:, 1:], {test.window: np.ones(values.shape[1] - 1) for test in scan.tests})
    encoder = _fit_density(WeightedPoints(values[:event_count], np.ones(event_count)), options).encoder

    def encode_rows(rows: np.ndarray) -> np.ndarray:
        return np.asarray(ndtri(expit(map_tensor_batches(encoder.compute_latent, rows))))

    bins = scan.find_bins(scan.values[:, 0])
    rows = np.concatenate([np.flatnonzero(bins == index)[:DRIFT_EVENTS_PER_BIN] for index in np.unique(bins)])
    step = np.zeros((len(rows), values.shape[1]), values.dtype)
    step[:, 0] = np.diff(scan.edges)[bins[rows]] / 2
    drifts = windows.WINDOW_BINS * (encode_rows(values[rows] + step) - encode_rows(values[rows] - step))
    encoded = encode_rows(values)
    attenuations = {}
    for window in {test.window for test in scan.tests}:
        is_near = np.isin(bins[rows], range(window.start - windows.MIN_BAND_BINS, window.stop + windows.MIN_BAND_BINS))
        attenuations[window] = compute_attenuations(encoded[rows[is_near]], drifts[is_near])
    return Encoding(encoded, attenuations)


def compute_attenuations(encoded: np.ndarray, drifts: np.ndarray) -> np.ndarray:
    """Return each variable's factor: 1 if it is insensitive to the mass, and 0 if it resolves a window's width.

    `drifts` [events, variables] is the change of `encoded` when the mass changes by a window's width.
    """
    in_interval = np.digitize(encoded, DRIFT_EDGES)[..., None] == np.arange(len(DRIFT_EDGES) + 1)
    mean_squares = (drifts[..., None] ** 2 * in_interval).sum(axis=0) / in_interval.sum(axis=0).clip(1)
    return np.asarray(np.exp(-(mean_squares.max(axis=1) ** 3) / 2))


def draw_pseudo_data(sample: WeightedPoints, mass: np.ndarray, options: SearchOptions) -> np.ndarray:
    """Return events [len(mass), 1 + variables] with the spectrum of `mass`, from a flow fitted to `sample`."""
    density = _fit_density(sample, options)
    batches: list[np.ndarray] = []
    while sum(map(len, batches)) < len(mass):
        batches.append(density.draw_sample(mass, np.ones(len(mass))).inputs)
    return np.concatenate(batches, dtype="float32")[: len(mass)]


def _fit_density(sample: WeightedPoints, options: SearchOptions) -> BackgroundTemplate:
    return BackgroundTemplate(sample, float(np.quantile(sample.inputs[:, 0], 0.75)), options)


def _compute_normal_scores(variables: np.ndarray, event_count: int, rng: np.random.Generator) -> np.ndarray:
    """Map each column to a unit Gaussian by its rank among the first `event_count` rows.

    Ties are broken at random: the flow would move a repeated value with the mass, and a cut would cross it.
    """
    scores = np.empty_like(variables)
    for index, column in enumerate(np.where(np.isfinite(variables), variables, -np.inf).T):
        distinct, inverse = np.unique(column, return_inverse=True)
        counts = np.bincount(inverse[:event_count], minlength=len(distinct))
        ranks = counts.cumsum()[inverse] - rng.random(len(column)) * counts[inverse]
        scores[:, index] = ndtri((ranks + 0.5) / (event_count + 1))
    return scores
