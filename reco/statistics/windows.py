"""The bins of a mass spectrum, and the windows and cuts that a search tests in it."""

from collections.abc import Sequence

import numpy as np

from reco.statistics.bump_hunt import WindowTest

WINDOW_BINS = 4
STEP_BINS = 2
BAND_BINS = 6
MIN_BAND_BINS = 2
BIN_RATIO = 1.03  # makes a window's width 1/8 of its mass
MAX_BINS = 200
MIN_WINDOW_EVENTS = 500
MIN_BAND_EVENTS = 100
MIN_PASSING_EVENTS = 5


def compute_bin_edges(low: float, high: float, width: float | None) -> np.ndarray:
    """A window's `width` defaults to a fraction of its mass if `low` is positive, or else to 1/10 of the range."""
    if width is None and low > 0:
        edge_count = min(np.log(high / low) / np.log(BIN_RATIO) + 1e-6, MAX_BINS + 2)
        return np.asarray(low * BIN_RATIO ** np.arange(edge_count))
    step = (width or (high - low) / 10) / WINDOW_BINS
    return np.asarray(low + step * np.arange(min((high - low) / step + 1e-6, MAX_BINS + 2)))


def compute_default_range(mass: np.ndarray) -> tuple[float, float]:
    """Return the range from above the turn-on, if the spectrum has one, to where the tail has too few events."""
    low, high = np.quantile(mass, [0.001, 1 - min(0.01, MIN_BAND_EVENTS / 2 / len(mass))]).tolist()
    counts, edges = np.histogram(mass, 80, (low, high))
    plateau = int(np.argmax(counts >= counts.max() - max(0.1 * counts.max(), 5 * np.sqrt(counts.max()))))
    return float(edges[min(plateau + max(2, plateau // 4), 79)] if plateau else low), high


def plan_tests(bin_counts: np.ndarray, efficiencies: Sequence[float]) -> list[WindowTest]:
    """Return every combination of a window and a cut that has enough events."""
    tests = []
    for start in range(MIN_BAND_BINS, len(bin_counts) - WINDOW_BINS - MIN_BAND_BINS + 1, STEP_BINS):
        window = range(start, start + WINDOW_BINS)
        fit_range = range(max(0, start - BAND_BINS), min(len(bin_counts), window.stop + BAND_BINS))
        bands = [bin_counts[fit_range.start : start], bin_counts[window.stop : fit_range.stop]]
        has_bands = all(band.sum() >= MIN_BAND_EVENTS and np.count_nonzero(band) >= MIN_BAND_BINS for band in bands)
        if has_bands and bin_counts[window].sum() >= MIN_WINDOW_EVENTS:
            count = min(bin_counts[window].sum(), sum(band.sum() for band in bands))
            tests += [WindowTest(window, fit_range, cut) for cut in efficiencies if cut * count >= MIN_PASSING_EVENTS]
    return tests
