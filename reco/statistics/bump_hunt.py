"""The local and global significance of an excess in a window of the mass spectrum.

The fraction of events that pass a cut is fitted as a smooth function of the mass. The spectrum before the cut thus
determines the background's shape, which may be arbitrary and may include a turn-on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

# The polynomial order depends on the event count, and increases further only on strong evidence: selecting it by the
# side bands' fluctuations would widen the distribution of z.
MIN_QUADRATIC_EVENTS = 500
MAX_ORDER = 3
ORDER_P_VALUE = 0.003
RIDGE = 1e-4  # keeps a fit finite where a bin has no passing event
CORRELATION_BATCH_SIZE = 20_000
GLOBAL_DRAW_COUNT = 20_000


@dataclass(frozen=True)
class WindowTest:
    """A window and a cut. The ranges are of bin indices; `fit_range` covers the window and its side bands."""

    window: range
    fit_range: range
    efficiency: float


@dataclass(frozen=True)
class WindowFit:
    """The arrays have one value for each bin of a test's `fit_range`."""

    order: int
    background: np.ndarray  # fitted to the side bands only
    bin_errors: np.ndarray
    observed: int  # in the window, as are the next three
    expected: float
    error: float
    spurious: float  # the additional background that a fit of the next order would predict
    goodness: float  # the p-value of the side bands' deviance
    z: float
    influence: np.ndarray  # proportional to the derivative of z with respect to each bin's passing count


class _BinomialFit(NamedTuple):
    coefficients: np.ndarray
    covariance: np.ndarray
    deviance: float


def _fit_binomial(design: np.ndarray, passed: np.ndarray, total: np.ndarray) -> _BinomialFit:
    initial = np.eye(design.shape[1])[0] * special.logit((passed.sum() + 0.5) / (total.sum() + 1))

    def compute_derivatives(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fraction = special.expit(design @ coefficients)
        hessian = (design.T * (total * fraction * (1 - fraction))) @ design + RIDGE * np.eye(len(coefficients))
        return design.T @ (total * fraction - passed) + RIDGE * (coefficients - initial), hessian

    coefficients = optimize.root(compute_derivatives, initial, jac=True, method="lm").x
    expected = total * special.expit(design @ coefficients)
    deviance = 2 * (special.kl_div(passed, expected) + special.kl_div(total - passed, total - expected)).sum()
    return _BinomialFit(coefficients, np.linalg.inv(compute_derivatives(coefficients)[1]), max(float(deviance), 0))


def fit_window(test: WindowTest, passed: np.ndarray, total: np.ndarray) -> WindowFit:
    """Fit the log odds of passing as a polynomial in the bin index. `passed` and `total` are every bin's counts."""
    passed = passed[test.fit_range]
    total = total[test.fit_range]
    in_window = np.isin(test.fit_range, test.window)
    in_bands = ~in_window & (total > 0)
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(total)), MAX_ORDER + 1)
    max_order = min(MAX_ORDER, int(in_bands.sum()) - 2)
    order = 1 if test.efficiency * total.sum() < MIN_QUADRATIC_EVENTS else 2
    fit = _fit_binomial(basis[in_bands, : order + 1], passed[in_bands], total[in_bands])
    while True:
        next_fit = _fit_binomial(basis[in_bands, : order + 2], passed[in_bands], total[in_bands])
        if not (order < max_order and special.chdtrc(1, max(fit.deviance - next_fit.deviance, 0)) < ORDER_P_VALUE):
            break
        order += 1
        fit = next_fit
    design = basis[:, : order + 1]
    fraction = special.expit(design @ fit.coefficients)
    background = total * fraction
    jacobian = design * (background * (1 - fraction))[:, None]  # of `background` with respect to the coefficients

    # The likelihood ratio for an excess, with the background's coefficients free under both hypotheses.
    signal_fit = _fit_binomial(np.c_[design, in_window], passed, total)
    deviance_change = max(_fit_binomial(design, passed, total).deviance - signal_fit.deviance, 0)
    # Pseudo-data that follow the next order exactly measure the bias from the choice of function.
    pseudo_data = total * special.expit(basis[:, : order + 2] @ next_fit.coefficients)
    pseudo_fit = _fit_binomial(design[in_bands], pseudo_data[in_bands], total[in_bands])
    return WindowFit(
        order=order,
        background=background,
        bin_errors=np.sqrt(np.einsum("bi,ij,bj->b", jacobian, fit.covariance, jacobian)),
        observed=int(passed[in_window].sum()),
        expected=float(background[in_window].sum()),
        error=float(np.sqrt(jacobian[in_window].sum(axis=0) @ fit.covariance @ jacobian[in_window].sum(axis=0))),
        spurious=float((pseudo_data - total * special.expit(design @ pseudo_fit.coefficients))[in_window].sum()),
        goodness=float(special.chdtrc(max(in_bands.sum() - order - 1, 1), fit.deviance)),
        z=float(np.sign(signal_fit.coefficients[-1]) * np.sqrt(deviance_change)),
        influence=in_window - design @ np.linalg.lstsq(design * np.sqrt(total)[:, None], in_window * np.sqrt(total))[0],
    )


def fit_windows(tests: Sequence[WindowTest], bins: np.ndarray, masks: np.ndarray, total: np.ndarray) -> list[WindowFit]:
    """`bins` has each event's bin, and `masks` [tests, events] each cut. Events that pass no cut may be omitted."""
    counts = (np.bincount(bins[mask], minlength=len(total)) for mask in masks)
    return [fit_window(test, passed, total) for test, passed in zip(tests, counts, strict=True)]


def compute_z_correlation(
    tests: Sequence[WindowTest], fits: Sequence[WindowFit], masks: np.ndarray, total: np.ndarray
) -> np.ndarray:
    """Return the background-only correlation matrix of the tests' z, which results from common bins and events."""
    joint_counts = np.zeros((len(tests), len(tests)))
    for start in range(0, masks.shape[1], CORRELATION_BATCH_SIZE):
        batch = masks[:, start : start + CORRELATION_BATCH_SIZE].astype("float32")
        joint_counts += batch @ batch.T
    fractions = joint_counts.diagonal() / total.sum()
    influence = np.zeros((len(tests), len(total)))
    for row, test, fit in zip(influence, tests, fits, strict=True):
        row[test.fit_range] = fit.influence
    covariance = (joint_counts / total.sum() - np.outer(fractions, fractions)) * ((influence * total) @ influence.T)
    std = np.sqrt(covariance.diagonal())
    return np.asarray(covariance / np.outer(std, std))


def draw_gaussians(correlation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return unit Gaussians [GLOBAL_DRAW_COUNT, tests] with the matrix `correlation`, which may be singular."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    return rng.normal(size=(GLOBAL_DRAW_COUNT, len(correlation))) * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T


def compute_log_global_p(z: float, correlation: np.ndarray, seed: int = 0) -> float:
    """Return the log probability that the maximum of unit Gaussians with the matrix `correlation` exceeds `z`.

    Every draw is conditioned to exceed `z` (Owen, Maximov and Chertkov, 2019), so 10σ is as precise as 1σ.
    """
    rng = np.random.default_rng(seed)
    log_local_p = special.log_ndtr(-z)
    draws = draw_gaussians(correlation, rng)
    test_indices = np.arange(GLOBAL_DRAW_COUNT) % len(correlation)
    tail_values = -special.ndtri_exp(log_local_p - rng.exponential(size=GLOBAL_DRAW_COUNT))
    draws += (tail_values - draws[np.arange(GLOBAL_DRAW_COUNT), test_indices])[:, None] * correlation[test_indices]
    trials_factor = len(correlation) * np.mean(1 / np.maximum((draws >= z).sum(axis=1), 1))
    return float(min(0, log_local_p + np.log(trials_factor)))
