"""The metrics, histograms and report sections of a search."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri_exp

from reco.io.formats.writers import write_histograms
from reco.statistics.bump_hunt import WindowFit, WindowTest, compute_log_global_p, compute_z_correlation, fit_windows
from reco.statistics.closure import Closure, check_closure
from training.report.page import Section
from training.workflows.resonance_search import report
from training.workflows.resonance_search.plan import Scan, Selection

log = logging.getLogger("jetwright")

MAX_NAMED_VARIABLES = 3
MIN_UNATTENUATED_FACTOR = 0.9


@dataclass(frozen=True)
class ScanResult:
    scan: Scan
    selection: Selection
    fits: list[WindowFit]
    best_index: int  # of the most significant test
    closure: Closure

    @classmethod
    def from_selection(cls, scan: Scan, selection: Selection) -> Self:
        arguments = (scan.tests, scan.bin_indices, selection.masks, scan.bin_counts)
        fits = fit_windows(*arguments)
        best_index = int(np.argmax([fit.z for fit in fits]))
        return cls(scan, selection, fits, best_index, check_closure(*arguments, scan.tests[best_index].window))

    def compute_log_global_p(self) -> float:
        correlation = compute_z_correlation(self.scan.tests, self.fits, self.selection.masks, self.scan.bin_counts)
        return compute_log_global_p(self.fits[self.best_index].z, correlation)

    def evaluate_tests(self, blind: bool, directory: Path) -> tuple[dict[str, Any], list[Section]]:
        """Return the metrics and the report's sections. If they include a significance, write histograms.root."""
        scan = self.scan
        mass_name = str(scan.spec.mass)
        blind = blind or not self.closure.passed
        results = [_summarise_test(scan, test, fit, blind) for test, fit in zip(scan.tests, self.fits, strict=True)]
        attenuations = dict(zip(scan.spec.variables, np.median(self.selection.attenuations, 0).tolist(), strict=True))
        if names := [name for name, factor in attenuations.items() if factor < MIN_UNATTENUATED_FACTOR]:
            log.info("Attenuated, since they measure %s: %s.", mass_name, ", ".join(names))
        closure = self._summarise_closure()
        metrics = {
            "events": len(scan.values),
            "range": scan.edges[[0, -1]].tolist(),
            "closure": closure,
            "attenuations": attenuations,
            "tests": results,
        }
        checks = [report.build_closure_section(closure, attenuations), report.build_quality_section(results, mass_name)]
        if blind:
            summary = "No significance is reported: the search is blind, or its input is simulation."
            if closure["cause"]:
                summary = f"No significance is reported, since the closure test failed. {closure['cause']}"
            significances = dict.fromkeys(
                ["global_p", "global_z", "best_window", "best_efficiency", "local_p", "local_z"]
            )
            return {"summary": summary} | significances | metrics, checks
        bin_indices = scan.bin_indices
        bin_counts = scan.bin_counts
        histograms = {}
        best_cuts = []
        for index, (test, fit, mask) in enumerate(zip(scan.tests, self.fits, self.selection.masks, strict=True)):
            passing_counts = np.bincount(bin_indices[mask], minlength=len(bin_counts))[test.fit_range]
            results[index]["histograms"] = f"test{index}"
            edges = scan.edges[test.fit_range.start : test.fit_range.stop + 1]
            for name, values in _build_histograms(fit, passing_counts, bin_counts[test.fit_range]).items():
                histograms[f"test{index}/{name}"] = values, edges
            if test.window == scan.tests[self.best_index].window:
                best_cuts.append((test, fit, passing_counts))
        write_histograms(directory / "histograms.root", histograms)
        return _summarise_excess(results[self.best_index], self.compute_log_global_p()) | metrics, [
            report.build_scan_section(results, mass_name),
            report.build_window_section(best_cuts, bin_counts, scan.edges, mass_name),
            *checks,
        ]

    def _summarise_closure(self) -> dict[str, Any]:
        closure = self.closure
        cause = None
        if not closure.passed:
            cause = (
                f"The cuts depend on {self.scan.spec.mass} away from the largest excess too, and select mainly on "
                f"{', '.join(self._find_selected_variables())}. Exclude these variables with -j. If there are several "
                "resonances, or one wider than a window, separate them with --range or increase --width."
            )
        return {
            "passed": closure.passed,
            "control_tests": len(closure.control_z),
            "control_p": closure.z_p_value,
            "median_fit_p": closure.median_fit_p,
            "cause": cause,
        }

    def _find_selected_variables(self) -> list[str]:
        """Return the variables whose distributions the worst control test's cut changes most."""
        from scipy.stats import ks_2samp

        control_z = self.closure.control_z
        index = max(control_z, key=lambda index: abs(control_z[index]), default=self.best_index)
        in_window = np.isin(self.scan.bin_indices, self.scan.tests[index].window)
        variables = np.nan_to_num(self.scan.values[self.scan.folds > 0, 1:][in_window])
        passing = variables[self.selection.masks[index, in_window]]
        distances = ks_2samp(passing if len(passing) else variables, variables, method="asymp").statistic
        order = np.argsort(-distances)[:MAX_NAMED_VARIABLES]
        return [self.scan.spec.variables[column] for column in order if distances[column] >= distances.max() / 3]


def summarise_limits(limits: dict[str, dict[str, Any]]) -> str:
    clauses = []
    for name, limit in limits.items():
        observed, expected = (report.format_limit(limit[key]) for key in ("observed", "expected"))
        clauses.append(f"{name}: {observed} observed, {expected} expected")
    return f"95% CLs upper limits on the signal's event count: {'; '.join(clauses)}."


def _summarise_test(scan: Scan, test: WindowTest, fit: WindowFit, blind: bool) -> dict[str, Any]:
    quality = {
        "window": scan.edges[[test.window.start, test.window.stop]].tolist(),
        "efficiency": test.efficiency,
        "order": fit.order,
        "fit_p": fit.goodness,
        "spurious": fit.spurious,
        "spurious_z": fit.spurious / float(np.sqrt(fit.expected + fit.error**2)),
    }
    counts = {"observed": fit.observed, "expected": fit.expected, "expected_error": fit.error}
    return quality if blind else quality | counts | {"local_z": fit.z, "local_p": float(ndtr(-fit.z))}


def _build_histograms(fit: WindowFit, passing_counts: np.ndarray, total_counts: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "data_obs": passing_counts,
        "data_fail": total_counts - passing_counts,
        "background": fit.background,
        "background_fitUp": fit.background + fit.bin_errors,
        "background_fitDown": (fit.background - fit.bin_errors).clip(0),
    }


def _summarise_excess(result: dict[str, Any], log_global_p: float) -> dict[str, Any]:
    low, high = result["window"]
    global_p = float(np.exp(log_global_p))
    global_z = max(0.0, -float(ndtri_exp(log_global_p)))
    return {
        "summary": (
            f"The largest excess is from {low:.4g} to {high:.4g}, in the top {100 * result['efficiency']:g}%: "
            f"{result['observed']:,} events for {result['expected']:.1f} ± {result['expected_error']:.1f}, "
            f"{result['local_z']:.1f}σ locally and {global_z:.1f}σ globally (p = {global_p:.2g})."
        ),
        "global_p": global_p,
        "global_z": global_z,
        "best_window": [low, high],
        "best_efficiency": result["efficiency"],
        "local_p": result["local_p"],
        "local_z": result["local_z"],
    }
