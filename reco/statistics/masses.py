"""Comparison of reconstructed and true masses."""

from typing import Any

import numpy as np

from reco.statistics.weighted import compute_proportion, compute_quantiles

ONE_SIGMA = (0.1587, 0.5, 0.8413)
MAX_RELATIVE_WIDTH = 0.22  # half the central 68% interval over the median; the resolution of a single mass is better
MAX_MASS_POINTS = 50


def has_broad_spectrum(masses: np.ndarray) -> bool:
    """Return whether the truth-matched `masses` (NaN if unmatched) are too dispersed for a single mass value."""
    finite_masses = masses[np.isfinite(masses)]
    low, median, high = np.quantile(finite_masses, ONE_SIGMA) if finite_masses.size else (0, 1, 0)
    return bool((high - low) / 2 > MAX_RELATIVE_WIDTH * median)


def compute_mass_point_metrics(
    mass_points: np.ndarray, true_masses: np.ndarray, masses: np.ndarray, is_correct: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """The arguments describe complete events. `true_masses` and the reconstructed `masses` are [events, particles]."""
    unique_points = np.unique(mass_points)
    if len(unique_points) > MAX_MASS_POINTS:
        return {}
    metrics: dict[str, Any] = {}
    for point in unique_points:
        mask = mass_points == point
        particle_weights = np.repeat(weights[mask], true_masses.shape[1])
        metrics[f"{point:g}"] = {"efficiency": compute_proportion(is_correct[mask], weights[mask])} | {
            name: float(compute_quantiles(np.nan_to_num(values[mask]).ravel(), particle_weights, 0.5))
            for name, values in (("true_median", true_masses), ("median", masses))
        }
    return metrics
