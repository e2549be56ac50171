"""The report sections of an anomaly score."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.statistics.anomaly import MIN_BACKGROUND_EVENTS, compute_efficiencies
from reco.statistics.regions import Regions
from reco.statistics.weighted import compute_quantiles
from training.report.formatting import format_number
from training.report.page import Section
from training.report.plots import COLOURS, Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_VARIABLES = 16
BIN_COUNT = 40


def _compute_bin_edges(values: np.ndarray, tail_fraction: float = 0.001) -> np.ndarray:
    finite_values = values[np.isfinite(values)].astype("float64")
    low, high = np.quantile(finite_values, [tail_fraction, 1 - tail_fraction]) if len(finite_values) else (0, 1)
    return np.linspace(low, max(high, low + 1e-6 * max(1, abs(low))), BIN_COUNT + 1)


def _draw_histogram(axes: Axes, values: np.ndarray, weights: np.ndarray, edges: np.ndarray, **style: Any) -> None:
    if weights.sum() > 0:
        axes.stairs(np.histogram(values, edges, weights=weights)[0] / weights.sum(), edges, **style)


def build_performance_section(metrics: dict[str, Any], events: ArrayDict) -> Section:
    grid = np.linspace(0.005, 1, 200)  # signal efficiencies

    def compute_rejection(score: np.ndarray) -> np.ndarray:
        signal, background = compute_efficiencies(score, events["signal"], events["weight"])
        return 1 / np.interp(grid, signal, background, left=np.nan) if len(signal) else grid * np.nan

    member_band = np.quantile([compute_rejection(score) for score in events["members"].T], [0.16, 0.84], axis=0)
    rejections = np.array([compute_rejection(events["score"]), 1 / grid, *member_band])

    def draw_curves(curves: np.ndarray, scale: str, axes: Axes) -> None:
        ensemble, random, *band = curves
        axes.plot(grid, ensemble, label="ensemble")
        axes.fill_between(grid, *band, color=COLOURS[0], alpha=0.2, linewidth=0, label="68% of the members")
        axes.plot(grid, random, ":", color="0.5", label="random")
        axes.set(xlim=(0, 1), yscale=scale)

    draw_rejection = functools.partial(draw_curves, rejections, "log")
    draw_sic = functools.partial(draw_curves, grid * np.sqrt(rejections), "linear")
    plots = [
        Plot("rejection", draw_rejection, "signal efficiency", "background rejection"),
        Plot("sic", draw_sic, "signal efficiency", "significance improvement"),
    ]
    rows = [(efficiency, format_number(sic, ".1f")) for efficiency, sic in metrics["sic"].items()]
    text = (
        "Labels are used only for evaluation. The significance improvement (SIC) is the signal efficiency divided by "
        f"the square root of the background efficiency. Cuts that fewer than {MIN_BACKGROUND_EVENTS} background "
        "events pass are omitted."
    )
    return Section("Signal sensitivity", text, plots, [("background efficiency", "SIC"), *rows])


def build_contamination_section(scan: dict[str, dict[str, Any]]) -> Section:
    points = np.array([(fraction, result["auc"]) for fraction, result in scan.items()], float).T
    plot = Plot("contamination", lambda axes: axes.semilogx(*points, "o-"), "signal fraction in training", "AUC")
    table = [("signal fraction", "AUC", "maximum SIC")]
    for fraction, result in scan.items():
        table.append((fraction, format_number(result["auc"]), format_number(result["max_sic"], ".1f")))
    text = "The same fit, repeated with increasing fractions of signal in the training split."
    return Section("Contamination", text, [plot], table)


def build_score_section(events: ArrayDict, working_points: list[dict[str, Any]]) -> Section:
    score = events["score"]
    is_signal = events["signal"]

    def draw_scores(axes: Axes) -> None:
        edges = _compute_bin_edges(np.maximum(score, np.quantile(score, 0.3)) if len(score) else score, 0)
        for label, mask in {"background" if is_signal.any() else "data": ~is_signal, "signal": is_signal}.items():
            _draw_histogram(axes, score[mask], events["weight"][mask], edges, label=label)
        axes.set_yscale("log")

    table = [("background efficiency", "score >")]
    for point in working_points:
        cuts = point.get("cuts") or [point["cut"]]
        table.append((f"{point['background_efficiency']:g}", ", ".join(f"{cut:.4g}" for cut in cuts)))
    text = "A higher score is more anomalous. The working points are also stored in the graph metadata."
    return Section("Score", text, [Plot("score", draw_scores, "score", "fraction")], table)


def build_spectrum_section(events: ArrayDict, mass_name: str, regions: Regions | None) -> Section:
    # Labelled signal is excluded, because its fraction is far higher in the test split than in data.
    is_plotted = events["signal"] if events["signal"].all() else ~events["signal"]
    mass, score, weights = (events[key][is_plotted] for key in ("mass", "score", "weight"))

    def draw_spectra(axes: Axes) -> None:
        edges = _compute_bin_edges(mass)
        efficiencies = np.array([1, *(value for value in (0.1, 0.01, 0.001) if value * len(mass) >= 100)])
        for efficiency, cut in zip(efficiencies, compute_quantiles(score, weights, 1 - efficiencies), strict=True):
            counts = np.histogram(mass[score >= cut], edges, weights=weights[score >= cut])[0]
            axes.stairs(counts, edges, label="all" if efficiency == 1 else f"top {100 * efficiency:g}%")
        if regions:
            axes.axvspan(*regions.edges[1:3], color="0.9", zorder=0)
        axes.set_yscale("log")

    text = "The spectrum after cuts on the score, excluding labelled signal. A cut should preserve its shape."
    return Section("Mass spectrum", text, [Plot("spectrum", draw_spectra, mass_name, "events")])


def build_input_section(
    events: ArrayDict, variables: ArrayDict, regions: Regions | None, background: tuple[ArrayDict, np.ndarray] | None
) -> Section:
    masks = {"data": ~events["signal"]}
    if regions:
        region_masks = np.array(regions.compute_masks(events["mass"])) & ~events["signal"]
        masks = dict(zip(("lower band", "window", "upper band"), region_masks, strict=True))
    masks["signal"] = events["signal"] & events["window"]

    def draw_variable(name: str, axes: Axes) -> None:
        edges = _compute_bin_edges(variables[name])
        if background:
            columns, weights = background
            _draw_histogram(axes, columns[name], weights, edges, label="background model", fill=True, color="0.88")
        for label, mask in masks.items():
            _draw_histogram(axes, variables[name][mask], events["weight"][mask], edges, label=label)

    plots = [
        Plot(f"input_{index}", functools.partial(draw_variable, name), name, "fraction", height=3)
        for index, name in enumerate(variables)
    ]
    return Section("Inputs", "The distributions in each region. Labelled signal is plotted separately.", plots)


def build_gallery_section(original: np.ndarray, reconstruction: np.ndarray) -> Section:
    rows = [images.mean(axis=3) for images in (original, reconstruction, original - reconstruction)]
    limit = float(np.abs(rows[0]).max()) or 1

    def draw_images(axes: Axes) -> None:
        row_gap = 1 if original.shape[1] > 1 else 0
        tiles = np.pad(rows, [(0, 0), (0, 0), (0, row_gap), (0, 1)], constant_values=np.nan)
        mosaic = np.vstack([np.hstack(row) for row in tiles])
        extent = (-0.5, len(original) - 0.5, 2.5, -0.5)
        axes.imshow(mosaic, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", extent=extent)
        axes.set_yticks(range(3), ["input", "output", "difference"])
        axes.set(facecolor="0.6", xticks=[])

    text = "The autoencoder's scaled input and its reconstruction, averaged over channels. Red is positive."
    caption = "the four most anomalous events, then four typical ones"
    return Section("Reconstruction", text, [Plot("reconstruction", draw_images, caption, height=2.4, left_margin=0.17)])
