"""The signal window and its side bands."""

from dataclasses import dataclass

import numpy as np

from reco.statistics.weighted import compute_ks_test

MAX_DRIFT = 0.1  # the KS distance between the side bands: below 0.04 for the default dijet inputs, and 0.33 for ΔR
DRIFT_P_VALUE = 1e-6


@dataclass(frozen=True)
class Regions:
    """`edges` are four ascending masses. Each region includes its lower edge."""

    edges: tuple[float, float, float, float]

    def compute_masks(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the masks of the lower side band, the window and the upper side band."""
        is_above = [mass >= edge for edge in np.array(self.edges)]
        return is_above[0] & ~is_above[1], is_above[1] & ~is_above[2], is_above[2] & ~is_above[3]

    def compute_band_weights(self, mass: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `weights` scaled so that each side band sums to half of the window, and 0 outside the side bands."""
        lower, window, upper = self.compute_masks(mass)
        normalised_weights = weights * sum(band / weights[band].sum() for band in (lower, upper))
        return np.asarray(normalised_weights * weights[window].sum() / 2)

    def find_drifting_variables(self, mass: np.ndarray, variables: np.ndarray, weights: np.ndarray) -> dict[int, float]:
        """Return the KS distance of each column that distinguishes the side bands, and thus the window from both."""
        lower, _, upper = self.compute_masks(mass)
        distances = {}
        for index, column in enumerate(variables.T):
            test = compute_ks_test(column[lower], weights[lower], column[upper], weights[upper])
            if (distance := test["statistic"] or 0) > MAX_DRIFT and (test["p_value"] or 0) < DRIFT_P_VALUE:
                distances[index] = distance
        return distances
