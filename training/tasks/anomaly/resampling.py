"""Signal injection, and resampling for the estimators that accept no negative weights, or no weights at all."""

import numpy as np

from jetwright.errors import InputError
from reco.events.container import Events
from reco.statistics.excess import WeightedPoints

MAX_COLUMN_COUNT = 100  # an image's pixels are subsampled to this count
MIN_SAMPLE_SIZE = 100


def cancel_negative_weights(sample: WeightedPoints, seed: int) -> np.ndarray:
    """Return non-negative weights that give the same density as `sample.weights`.

    Each magnitude is multiplied by the local mean of the sign, which a regression on `sample.inputs` estimates
    (Nachman and Thaler, arXiv:2007.11586). Clipping would instead leave an excess where weights are negative.
    """
    values, weights = sample
    if (weights >= 0).all():
        return weights
    from sklearn.ensemble import HistGradientBoostingRegressor

    values = values.reshape(len(values), -1)
    values = np.nan_to_num(values[:, :: 1 + values.shape[1] // MAX_COLUMN_COUNT])
    magnitudes = np.abs(weights)
    regressor = HistGradientBoostingRegressor(early_stopping=True, random_state=seed)
    regressor.fit(values, np.sign(weights), magnitudes / magnitudes.mean())
    return np.asarray(magnitudes * regressor.predict(values).clip(0, 1))


def draw_unweighted_rows(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return shuffled row indices, each drawn with a probability proportional to its non-negative weight.

    The probability is capped at the 99% quantile of `weights`, or lower if fewer than `MIN_SAMPLE_SIZE` rows remain.
    """
    priorities = weights / rng.random(len(weights))
    threshold = min(np.quantile(weights, 0.99), np.sort(priorities)[-MIN_SAMPLE_SIZE:][0])
    return rng.permutation(np.flatnonzero((priorities >= threshold) & (weights > 0)))


def select_injected_signal(events: Events, count: int, label: str) -> np.ndarray:
    """Return the mask of the `count` signal events with the smallest hashes."""
    if events.truth is None:
        raise InputError(f"{label}: has no labels that identify the signal. Pass --label COLUMN, or signal=FILE.")
    rows = np.flatnonzero(events.truth == 1)
    if count > len(rows):
        raise InputError(f"{label}: has {len(rows):,} signal events, fewer than --inject {count}. Decrease it.")
    return np.isin(np.arange(len(events)), rows[np.lexsort([events.fingerprint[rows], events.key[rows]])[:count]])
