"""95% CLs upper limits, for a selection whose signal efficiency depends on the amount of signal."""

import numpy as np

CONFIDENCE_LEVEL = 0.95


def compute_excess_limits(observed: int, background: float, error: float) -> np.ndarray:
    """Return upper limits on a window's excess: observed, then expected at -2, -1, 0, +1 and +2σ. Asymptotic."""
    import pyhf
    from pyhf.infer.intervals.upper_limits import toms748_scan

    # In this unit of the signal strength, every limit is of order 1 at any event count.
    unit = float(np.sqrt(background + error**2 + 1) + max(observed - background, 0))
    model = pyhf.simplemodels.uncorrelated_background([unit], [background], [error])
    data = [observed, *model.config.auxdata]
    bounds = [(0, 100), (1e-3, 1e3)]
    limit, expected = toms748_scan(data, model, 0.05, 6, 1 - CONFIDENCE_LEVEL, rtol=1e-3, par_bounds=bounds)
    return unit * np.array([limit, *expected], float)


def find_excluded_strength(strengths: np.ndarray, excesses: np.ndarray, excess_limit: float) -> float | None:
    """Return the signal count above which every tested one exceeds `excess_limit`, or None if the last does not.

    `strengths` ascend, and produce `excesses`. The curve is interpolated linearly, from the origin.
    """
    strengths = np.r_[0, strengths]
    excesses = np.r_[0, excesses]
    last = int(np.flatnonzero(excesses < excess_limit)[-1])
    if last == len(strengths) - 1:
        return None
    return float(np.interp(excess_limit, excesses[last : last + 2], strengths[last : last + 2]))
