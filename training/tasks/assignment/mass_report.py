"""Report sections on the mass response and on background sculpting."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.statistics.masses import ONE_SIGMA
from training.report.formatting import format_percent
from training.report.page import Section
from training.report.plots import COLOURS, Plot
from training.tasks.assignment.metadata import TrainedMasses
from training.tasks.assignment.report import Metrics, get_display_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PROFILE_BIN_COUNT = 10


def describe_training(trained_masses: TrainedMasses, scale_blind: bool) -> str:
    if scale_blind:
        return "The model is blind to the overall mass scale: every momentum is divided by the event's HT."
    if not trained_masses.get("central"):
        return ""
    low, median, high = trained_masses["central"]
    if trained_masses["one_mass"]:
        return (
            f"The model was trained at one mass, reconstructed near {median:.0f} GeV. It biases other masses and "
            "background towards that value. For a mass measurement or a search, train on several mass points, or pass "
            "--scale-blind."
        )
    return f"The model was trained on a range of masses; 68% of them are between {low:.0f} and {high:.0f} GeV."


def build_mass_section(
    introduction: str, true_masses: np.ndarray, predicted_masses: ArrayDict, point_metrics: Metrics
) -> Section:
    """The masses are [complete events, particles] in GeV; `predicted_masses` and `point_metrics` are by network.

    Interchangeable particles are compared by their mean mass, since their order is arbitrary.
    """
    true_means = true_masses.mean(axis=1)
    bins = [rows for rows in np.array_split(np.argsort(true_means), PROFILE_BIN_COUNT) if len(rows)]

    def draw_response(axes: Axes) -> None:
        centres = np.array([np.median(true_means[rows]) for rows in bins])
        axes.plot(centres[[0, -1]], centres[[0, -1]], color="0.7", linewidth=1)
        for colour, (network, masses) in zip(COLOURS, predicted_masses.items(), strict=False):
            low, median, high = np.transpose([np.quantile(masses[rows].mean(axis=1), ONE_SIGMA) for rows in bins])
            axes.plot(centres, median, "o-", color=colour, markersize=3, label=get_display_name(network))
            axes.fill_between(centres, low, high, color=colour, alpha=0.15, linewidth=0)

    header = ["mass point", "true median [GeV]"]
    table_rows: dict[str, list[str]] = {}
    for network, points in point_metrics.items():
        header += [f"{get_display_name(network)}: {metric}" for metric in ("median", "efficiency")]
        for point, metrics in points.items():
            row = table_rows.setdefault(point, [point, f"{metrics['true_median']:.0f}"])
            row += [f"{metrics['median']:.0f}", format_percent(metrics["efficiency"])]
    table = [tuple(row) for row in (header, *table_rows.values())] if table_rows else []
    text = "The plot shows the median and the central 68% in complete events, against the mass of the true jets."
    plot = Plot("mass_response", draw_response, "mass of the true jets [GeV]", "reconstructed mass [GeV]")
    return Section("Mass", f"{introduction} {text}".strip(), [plot] if bins else [], table)


def build_background_section(spectra: dict[str, Any], trained_masses: TrainedMasses) -> Section:
    def draw_spectra(axes: Axes) -> None:
        if quantiles := trained_masses.get("central"):
            axes.axvspan(quantiles[0], quantiles[-1], color="0.92", label="training masses")
        for colour, (network, counts) in zip(COLOURS, spectra["counts"].items(), strict=False):
            axes.stairs(counts, spectra["edges"], color=colour, linewidth=1.5, label=get_display_name(network))

    text = f"The reconstructed masses of {spectra['events']:,} background events. A peak indicates mass sculpting."
    return Section("Background", text, [Plot("background", draw_spectra, "reconstructed mass [GeV]", "candidates")])
