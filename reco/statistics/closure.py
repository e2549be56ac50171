"""The closure test of a search: away from the largest excess, the tests must be distributed as for background.

A resonance affects adjacent windows only, whereas variables that measure the mass bias the entire scan.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reco.statistics.bump_hunt import WindowTest, compute_z_correlation, draw_gaussians, fit_window
from reco.statistics.windows import MIN_BAND_BINS

MARGIN_BINS = 1  # on each side of the excluded window, for the tails of a resonance
MIN_FIT_BINS = 5
MIN_P_VALUE = 0.002


@dataclass(frozen=True)
class Closure:
    control_z: dict[int, float]  # by the index of each control test
    z_p_value: float  # of the mean and the mean square of `control_z`
    median_fit_p: float  # of the side-band fits

    @property
    def passed(self) -> bool:
        return min(self.z_p_value, self.median_fit_p) >= MIN_P_VALUE


def check_closure(
    tests: Sequence[WindowTest], bins: np.ndarray, masks: np.ndarray, total: np.ndarray, excess_window: range
) -> Closure:
    """Refit `tests` without the bins around `excess_window`. The other arguments are those of `fit_windows`."""
    is_retained = np.ones(len(total), bool)
    is_retained[excess_window.start - MARGIN_BINS : excess_window.stop + MARGIN_BINS] = False
    total = total * is_retained
    masks = masks & is_retained[bins]
    fits = {}
    controls = []
    for index, (test, mask) in enumerate(zip(tests, masks, strict=True)):
        bands = total[test.fit_range.start : test.window.start], total[test.window.stop : test.fit_range.stop]
        band_sizes = [np.count_nonzero(band) for band in bands]
        if sum(band_sizes) >= MIN_FIT_BINS:
            fits[index] = fit_window(test, np.bincount(bins[mask], minlength=len(total)), total)
            if is_retained[test.window].all() and min(band_sizes) >= MIN_BAND_BINS:
                controls.append(index)
    median_fit_p = float(np.median([fit.goodness for fit in fits.values()] or [1]))
    if not controls:
        return Closure({}, 1.0, median_fit_p)
    control_fits = [fits[index] for index in controls]
    z = np.array([fit.z for fit in control_fits])
    correlation = compute_z_correlation([tests[index] for index in controls], control_fits, masks[controls], total)
    draws = draw_gaussians(correlation, np.random.default_rng(0))
    p_values = [np.mean((draws**power).sum(axis=1) >= (z**power).sum()) for power in (1, 2)]
    return Closure(dict(zip(controls, z.tolist(), strict=True)), min(1.0, 2 * float(min(p_values))), median_fit_p)
