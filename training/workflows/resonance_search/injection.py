"""Upper limits from searches on pseudo-data, into which a signal is injected at increasing strengths."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from reco.statistics.bump_hunt import WindowFit, fit_window, fit_windows
from reco.statistics.closure import MARGIN_BINS
from reco.statistics.excess import WeightedPoints
from reco.statistics.limits import compute_excess_limits, find_excluded_strength
from training.workflows.resonance_search.encoding import draw_pseudo_data
from training.workflows.resonance_search.plan import Scan, SearchOptions
from training.workflows.resonance_search.signals import Signal
from training.workflows.resonance_search.training import select_events

log = logging.getLogger("jetwright")

INITIAL_SIGNIFICANCE = 0.5  # S / √B in the window, before any cut
STRENGTH_RATIO = 1.5
PROBE_COUNT_RANGE = (100, 20_000)
DISCOVERY_Z = 5


def compute_limits(
    scan: Scan, fits: list[WindowFit], signal: Signal, network: str, options: SearchOptions
) -> dict[str, Any]:
    """Return the entry of `limits` in metrics.json. The cut is the one with the best expected limit."""
    indices = [index for index, test in enumerate(scan.tests) if test.window == signal.window]
    excess_limits = [
        compute_excess_limits(round(fit.expected) if options.blind else fit.observed, fit.expected, fit.error)
        for fit in (fits[index] for index in indices)
    ]
    scan = dataclasses.replace(scan, tests=[scan.tests[index] for index in indices])
    injections = []
    for injection in _iter_injections(scan, signal, network, options):
        injections.append(injection)
        strengths, excesses, significances = map(np.array, zip(*injections, strict=True))
        limits = [
            [find_excluded_strength(strengths, cut_excesses, limit) for limit in cut_limits]
            for cut_excesses, cut_limits in zip(excesses.T, excess_limits, strict=True)
        ]
        best = int(np.argmin([cut_limits[3] or np.inf for cut_limits in limits]))
        if None not in limits[best] and significances[-1, best] >= DISCOVERY_Z:
            break
    observed, *expected = limits[best]
    return {
        "observed": None if options.blind else observed,
        "expected": expected[2],
        "expected_1sigma": expected[1::2],
        "expected_2sigma": expected[::4],
        "window": scan.edges[[signal.window.start, signal.window.stop]].tolist(),
        "efficiency": scan.tests[best].efficiency,
        "injections": [
            {"events": int(strength), "excess": float(excess), "local_z": float(z)}
            for strength, excess, z in zip(strengths, excesses[:, best], significances[:, best], strict=True)
        ],
    }


def _iter_injections(
    scan: Scan, signal: Signal, network: str, options: SearchOptions
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each injected event count, with each test's expected excess and its measured local significance.

    The background is drawn from a flow that is trained without the window. Injecting into the data would add to any
    real signal, overestimate the efficiency, and exclude that signal.
    """
    bins = scan.find_bins(scan.values[:, 0])
    is_outside = (bins < signal.window.start - MARGIN_BINS) | (bins >= signal.window.stop + MARGIN_BINS)
    side_bands = WeightedPoints(scan.values[is_outside], np.ones(is_outside.sum()))
    background = draw_pseudo_data(side_bands, scan.values[:, 0], options)
    signal_bins = scan.find_bins(signal.values[:, 0])
    in_range = (signal_bins >= 0) & (signal_bins < len(scan.edges) - 1)
    unit = np.sqrt(np.isin(bins, signal.window).sum()) / np.isin(signal_bins, signal.window).mean()
    rng = np.random.default_rng(options.seed)
    signal_folds = rng.integers(scan.folds.max() + 1, size=len(signal.values), dtype="int8")
    max_strength = len(signal.values) - PROBE_COUNT_RANGE[0]
    strength = 0
    while strength < max_strength:
        strength = min(round(max(INITIAL_SIGNIFICANCE * unit, STRENGTH_RATIO * strength)), max_strength)
        log.info("Injecting %s events of %s.", f"{strength:,}", signal.name)
        rows = np.flatnonzero(in_range[:strength])
        order = rng.permutation(len(background) + len(rows))
        values = np.concatenate([background, signal.values[rows]])[order]
        injected = dataclasses.replace(scan, values=values, folds=np.r_[scan.folds, signal_folds[rows]][order])
        probes = strength + np.flatnonzero(in_range[strength:])[: PROBE_COUNT_RANGE[1]]
        selection = select_events(injected, network, options, signal.values[probes])
        fits = fit_windows(scan.tests, injected.bin_indices, selection.masks, injected.bin_counts)
        weight = strength * in_range.mean() * np.mean(scan.folds > 0) / max(len(probes), 1)
        excesses = _compute_excesses(scan, signal_bins[probes], weight, selection.probe_efficiencies)
        yield strength, excesses, np.array([fit.z for fit in fits])


def _compute_excesses(scan: Scan, probe_bins: np.ndarray, weight: float, efficiencies: np.ndarray) -> np.ndarray:
    """Return each test's excess over its side-band fit, which the signal's tails raise, without fluctuations."""
    background = scan.bin_counts
    total = background + weight * np.bincount(probe_bins, minlength=len(background))
    excesses = []
    for test, probe_efficiencies in zip(scan.tests, efficiencies, strict=True):
        passed = test.efficiency * background + weight * np.bincount(probe_bins, probe_efficiencies, len(background))
        excesses.append(passed[test.window].sum() - fit_window(test, passed, total).expected)
    return np.array(excesses)
