"""Statistics of weighted events. Weights may be negative."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reco.statistics.threads import limit_blas_threads


def compute_quantiles(values: np.ndarray, weights: np.ndarray, levels: ArrayLike) -> np.ndarray:
    order = np.argsort(values, kind="stable")
    # With negative weights the cumulative sum is not monotonic; a quantile is where it first reaches its level.
    cumulative = np.maximum.accumulate(np.cumsum(weights[order], dtype="float64"))
    return values[order][np.searchsorted(cumulative, np.asarray(levels) * cumulative[-1]).clip(max=len(values) - 1)]


def compute_effective_size(weights: np.ndarray) -> float:
    """Return the number of unweighted events with the same statistical power."""
    return float(weights.sum(dtype="float64") ** 2 / np.square(weights, dtype="float64").sum())


def compute_proportion(mask: np.ndarray, weights: np.ndarray) -> dict[str, float | int | None]:
    """Return the weighted mean of `mask`, and the half-width of its 68% Wilson interval."""
    total = float(weights.sum(dtype="float64"))
    if total <= 0:
        return {"value": None, "error": None, "events": len(mask)}
    value = float((weights * mask).sum(dtype="float64")) / total
    effective_size = compute_effective_size(weights)
    error = np.sqrt(max(value * (1 - value), 0) * effective_size + 0.25) / (effective_size + 1)
    return {"value": value, "error": float(error), "events": len(mask)}


def compute_rate(mask: np.ndarray) -> dict[str, Any]:
    """Apply `compute_proportion` to unweighted events."""
    return compute_proportion(mask, np.ones(len(mask)))


def compute_proportions_by_jet_count(mask: np.ndarray, weights: np.ndarray, jet_counts: np.ndarray) -> dict[str, Any]:
    """Apply `compute_proportion` to all events, to those with each jet count, and to those with at least that count."""
    proportions: dict[str, Any] = {"all": compute_proportion(mask, weights), "jets": {}, "at_least": {}}
    for jet_count in np.unique(jet_counts).tolist():
        for key, rows in (("jets", jet_counts == jet_count), ("at_least", jet_counts >= jet_count)):
            proportions[key][str(jet_count)] = compute_proportion(mask[rows], weights[rows])
    return proportions


def compute_roc_auc(score: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the probability that a positive has a higher `score` than a negative; ties count half.

    scikit-learn rejects the non-monotonic curve that negative weights produce.
    """
    _, ranks = np.unique(score, return_inverse=True)
    signal, background = (np.bincount(ranks, weights * mask) for mask in (is_positive, ~is_positive))
    if signal.sum() <= 0 or background.sum() <= 0:
        return None
    return float(signal @ (np.cumsum(background) - background / 2) / (signal.sum() * background.sum()))


def compute_roc_curve(score: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractions of positives and of negatives at or above each distinct `score`, in descending order."""
    _, ranks = np.unique(-score, return_inverse=True)
    signal, background = (np.bincount(ranks, weights * mask).cumsum() for mask in (is_positive, ~is_positive))
    return np.r_[0, signal] / signal[-1], np.r_[0, background] / background[-1]


def compute_ks_test(
    first: np.ndarray, first_weights: np.ndarray, second: np.ndarray, second_weights: np.ndarray
) -> dict[str, float | None]:
    """Return the two-sample Kolmogorov-Smirnov statistic, and its asymptotic p-value for the effective sample sizes."""
    from scipy.special import kolmogorov

    if first_weights.sum() <= 0 or second_weights.sum() <= 0:
        return {"statistic": None, "p_value": None}
    is_first = np.arange(len(first) + len(second)) < len(first)
    curves = compute_roc_curve(np.r_[first, second], is_first, np.r_[first_weights, second_weights])
    distance = float(np.abs(curves[0] - curves[1]).max())
    size = 1 / (1 / compute_effective_size(first_weights) + 1 / compute_effective_size(second_weights))
    return {"statistic": distance, "p_value": float(kolmogorov(np.sqrt(size) * distance))}


def compute_rank_correlations(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Spearman's matrix of `columns` [rows, columns]. NaN ranks lowest; a constant column has correlation 0."""
    from scipy.stats import rankdata

    ranks = rankdata(np.nan_to_num(columns, nan=-np.inf), axis=0)
    centred = ranks - np.average(ranks, axis=0, weights=weights)
    covariance = (centred.T * weights) @ centred / weights.sum()
    std = np.sqrt(np.maximum(covariance.diagonal(), 1e-9))
    return np.asarray(np.clip(covariance / np.outer(std, std), -1, 1))


def fit_logistic(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, slope_bounds: tuple[float, float] = (-20, 20), ridge: float = 0
) -> np.ndarray:
    """Fit P(`y` = 1) = sigmoid(offset + `x` @ slopes), for `x` [rows, features]. Returns [offset, *slopes]."""
    from scipy.optimize import minimize

    def compute_loss(coefficients: np.ndarray) -> float:
        slopes = coefficients[1:]
        logit = coefficients[0] + x @ slopes
        return float(np.average(np.logaddexp(0, logit) - y * logit, weights=weights) + ridge * slopes @ slopes)

    initial = np.r_[0.0, np.full(x.shape[1], np.clip(0, *slope_bounds))]
    with limit_blas_threads():
        return np.asarray(minimize(compute_loss, initial, bounds=[(-20, 20), *[slope_bounds] * x.shape[1]]).x)
