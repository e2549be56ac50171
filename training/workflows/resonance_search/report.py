"""The report sections of a resonance search."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr

from reco.statistics.bump_hunt import WindowFit, WindowTest
from training.report.page import Section
from training.report.plots import COLOURS, Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Results = list[dict[str, Any]]  # the entries of `tests` in metrics.json


def _draw_by_window(results: Results, key: str, axes: Axes) -> None:
    is_p_value = key.endswith("_p")
    for efficiency in dict.fromkeys(result["efficiency"] for result in results):
        cut_results = [result for result in results if result["efficiency"] == efficiency]
        low, high = np.transpose([result["window"] for result in cut_results])
        values = [max(result[key], 1e-300) if is_p_value else result[key] for result in cut_results]
        label = f"top {100 * efficiency:g}%"
        axes.errorbar((low + high) / 2, values, xerr=(high - low) / 2, fmt="o-", elinewidth=0.5, label=label)
    if is_p_value:
        axes.set_yscale("log")
        axes.set_ylim(top=2)


def _build_table(results: Results, templates: dict[str, str]) -> list[tuple[str, ...]]:
    """Return a header and one row per result. `templates` maps each column header to a format string."""
    templates = {"window": "{window[0]:.4g} to {window[1]:.4g}", "cut": "{efficiency:g}"} | templates
    rows = [tuple(template.format_map(result) for template in templates.values()) for result in results]
    return [tuple(templates), *rows]


def build_scan_section(results: Results, mass_name: str) -> Section:
    def draw_p_values(axes: Axes) -> None:
        _draw_by_window(results, "local_p", axes)
        min_p_value = min(0.1 * ndtr(-5), axes.get_ylim()[0])
        axes.set_ylim(bottom=min_p_value)
        for z in (1, 3, 5) if min_p_value > 1e-25 else (5,):
            axes.axhline(ndtr(-z), color="0.7", linewidth=0.8, linestyle="--")
            axes.annotate(f"{z}σ", (1, ndtr(-z)), xycoords=("axes fraction", "data"), ha="right", color="0.4")

    templates = {
        "observed": "{observed:,}",
        "background": "{expected:.1f} ± {expected_error:.1f}",
        "local p": "{local_p:.2g}",
        "local Z": "{local_z:.1f}",
    }
    text = (
        "Each window has separate classifiers. The local p-value is asymptotic, from the likelihood ratio with the "
        "background parameters profiled. The global p-value accounts for all windows and cuts, and for their overlap."
    )
    plot = Plot("scan", draw_p_values, mass_name, "local p-value", left_margin=0.17)
    return Section("Scan", text, [plot], _build_table(results, templates))


def build_window_section(
    cuts: Sequence[tuple[WindowTest, WindowFit, np.ndarray]], bin_counts: np.ndarray, edges: np.ndarray, mass_name: str
) -> Section:
    """Plot the spectra and pulls of one window. Each of `cuts` has a test, its fit and its passing events per bin."""
    window = cuts[0][0].window
    fit_range = cuts[0][0].fit_range
    fit_edges = edges[fit_range.start : fit_range.stop + 1]
    centres = (fit_edges[1:] + fit_edges[:-1]) / 2

    def shade_window(axes: Axes) -> None:
        axes.axvspan(edges[window.start], edges[window.stop], color="0.92", zorder=0)

    def draw_spectra(axes: Axes) -> None:
        shade_window(axes)
        axes.stairs(bin_counts[fit_range], fit_edges, color="0.4", label="no cut")
        for colour, (test, fit, counts) in zip(itertools.cycle(COLOURS), cuts, strict=False):
            label = f"top {100 * test.efficiency:g}%"
            axes.stairs(fit.background, fit_edges, color=colour, baseline=None)
            axes.errorbar(centres, counts, np.sqrt(counts), fmt="o", markersize=3, color=colour, label=label)
        axes.set_yscale("log")

    def draw_pulls(axes: Axes) -> None:
        shade_window(axes)
        axes.axhline(0, color="0.5", linewidth=0.8)
        for _, fit, counts in cuts:
            pulls = (counts - fit.background) / np.sqrt(fit.background + fit.bin_errors**2 + 1e-9)
            axes.plot(centres, pulls, "o-", markersize=3)

    plots = [
        Plot("spectrum", draw_spectra, mass_name, "events"),
        Plot("pulls", draw_pulls, mass_name, "(data − fit) / uncertainty"),
    ]
    return Section("The most significant window", "Points are data, and lines are the side-band fits.", plots)


def build_quality_section(results: Results, mass_name: str) -> Section:
    draw_p_values = functools.partial(_draw_by_window, results, "fit_p")
    plots = [
        Plot("fit_quality", draw_p_values, mass_name, "p-value of the side-band fit", left_margin=0.17),
        Plot("spurious", functools.partial(_draw_by_window, results, "spurious_z"), mass_name, "spurious signal [σ]"),
    ]
    templates = {
        "order": "{order}",
        "fit p": "{fit_p:.2g}",
        "spurious events": "{spurious:.1f}",
        "in σ": "{spurious_z:.2f}",
    }
    text = (
        "The spurious signal is the excess fitted in pseudo-data generated from the side-band fit of the next higher "
        "order. A true signal also degrades the fit of each window whose side bands contain it."
    )
    return Section("Fit quality", text, plots, _build_table(results, templates))


def build_closure_section(closure: dict[str, Any], attenuations: dict[str, float]) -> Section:
    text = (
        f"{'Passed' if closure['passed'] else 'Failed'}. Without the bins of the largest excess, the significances of "
        f"{closure['control_tests']} control tests have a background-only p-value of {closure['control_p']:.2g}, and "
        f"the side-band fits have a median p-value of {closure['median_fit_p']:.2g}. A variable's attenuation is 1 if "
        "the classifiers receive it unchanged, and 0 if it determines the mass and is replaced by noise."
    )
    rows = [(name, f"{factor:.2f}") for name, factor in attenuations.items()]
    return Section("Closure test", text, table=[("variable", "attenuation"), *rows])


def format_limit(limit: float | None) -> str:
    return "none" if limit is None else f"{float(f'{limit:.3g}'):,.0f}"


def build_limit_section(limits: dict[str, dict[str, Any]]) -> Section:
    names = [PurePath(name).name for name in limits]

    def get_values(key: str) -> np.ndarray:
        return np.array([limit[key] for limit in limits.values()], float)

    def draw_limits(axes: Axes) -> None:
        for key, colour in (("expected_2sigma", "#ffd54a"), ("expected_1sigma", "#4caf50")):
            low, high = get_values(key).T
            axes.bar(range(len(names)), high - low, 0.6, low, color=colour, label=f"expected ± {key[-6]}σ")
        positions = np.arange(len(names))
        axes.hlines(get_values("expected"), positions - 0.3, positions + 0.3, "black", "dashed", label="expected")
        axes.plot(positions, get_values("observed"), "o", color="black", label="observed")
        axes.set_xticks(positions, names)
        axes.set_xlim(-0.5, 1.5 * len(names) + 0.2)  # leaves space for the legend
        axes.set_ylim(bottom=0)

    def draw_significances(axes: Axes) -> None:
        for name, limit in zip(names, limits.values(), strict=True):
            counts, z = ([injection[key] for injection in limit["injections"]] for key in ("events", "local_z"))
            axes.plot(counts, z, "o-", label=name)
        axes.axhline(5, color="0.7", linewidth=0.8, linestyle="--")

    rows = [("signal", "window", "cut", "observed", "expected", "± 1σ", "± 2σ")]
    for name, limit in zip(names, limits.values(), strict=True):
        observed, expected = (format_limit(limit[key]) for key in ("observed", "expected"))
        inner, outer = (" to ".join(map(format_limit, limit[f"expected_{width}sigma"])) for width in (1, 2))
        window = "{:.4g} to {:.4g}".format(*limit["window"])
        rows.append((name, window, f"{limit['efficiency']:g}", observed, expected, inner, outer))
    text = (
        "95% CLs upper limits on each signal's event count in the data set, at all masses and before the cuts. The "
        "efficiency depends on the amount of signal, so the search is repeated on pseudo-data at each injected "
        "strength. A limit is none if the search is blind, or if the signal sample is too small to reach the limit."
    )
    plots = [
        Plot("limits", draw_limits, "signal", "upper limit [events]"),
        Plot("injection", draw_significances, "injected signal [events]", "local significance [σ]"),
    ]
    return Section("Upper limits", text, plots, rows)
