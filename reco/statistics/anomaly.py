"""Metrics of an anomaly score on a labelled signal."""

from typing import Any

import numpy as np

from reco.statistics.weighted import compute_roc_auc, compute_roc_curve

MIN_BACKGROUND_EVENTS = 25  # above a cut; with fewer, fluctuations dominate the significance improvement
EFFICIENCIES = (1e-1, 1e-2, 1e-3, 1e-4)


def compute_efficiencies(
    score: np.ndarray, is_signal: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending signal and background efficiencies of the cuts that retain `MIN_BACKGROUND_EVENTS`."""
    signal, background = map(np.maximum.accumulate, compute_roc_curve(score, is_signal, weights))
    background_counts = compute_roc_curve(score, is_signal, np.ones(len(score)))[1] * (~is_signal).sum()
    is_valid = (background_counts >= MIN_BACKGROUND_EVENTS - 0.5) & (background > 0)
    return signal[is_valid], background[is_valid]


def compute_significance_improvement(score: np.ndarray, is_signal: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Return the AUC, and the significance improvement εS / √εB at its maximum and at each of `EFFICIENCIES`."""
    sic: dict[str, float | None] = dict.fromkeys(map(str, EFFICIENCIES))
    if (auc := compute_roc_auc(score, is_signal, weights)) is None:
        return {"auc": None, "max_sic": None, "sic": sic}
    signal, background = compute_efficiencies(score, is_signal, weights)
    for efficiency in EFFICIENCIES:
        if len(signal) and efficiency >= background[0]:
            sic[str(efficiency)] = float(np.interp(efficiency, background, signal) / np.sqrt(efficiency))
    return {"auc": auc, "max_sic": float((signal / np.sqrt(background)).max()) if len(signal) else None, "sic": sic}


def select_top_scores(score: np.ndarray, is_counted: np.ndarray, count: int) -> np.ndarray:
    """Return the mask of the loosest cut that retains `count` events with `is_counted`. Ties pass in index order."""
    if count >= is_counted.sum():
        return np.ones(len(score), bool)
    threshold = np.partition(score[is_counted], -count - 1)[-count - 1]
    mask = score > threshold
    tied_rows = np.flatnonzero(score == threshold)
    mask[tied_rows[np.cumsum(is_counted[tied_rows]) <= count - (mask & is_counted).sum()]] = True
    return np.asarray(mask)
