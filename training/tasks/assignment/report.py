"""The assignment report's tables and plots."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from reco.physics.topology import Products, Topology
from training.report.formatting import format_number, format_percent, summarise_by_jet_count, unpack_proportions
from training.report.page import Section
from training.report.plots import COLOURS, Plot
from training.runner.protocols import EventResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DISPLAY_NAMES = {"chi2": "χ²"}
MIN_PURITY_EVENTS = 10

type Metrics = dict[str, dict[str, Any]]  # by network


def get_display_name(network: str) -> str:
    return DISPLAY_NAMES.get(network, network)


def _get_metric(metrics: Metrics, key: str) -> dict[str, Any]:
    """Return each network's value of the metric `key`, by display name."""
    return {get_display_name(network): values[key] for network, values in metrics.items()}


def build_efficiency_section(metrics: Metrics) -> Section:
    plot, table = summarise_by_jet_count("efficiency", _get_metric(metrics, "efficiency"))
    jet_set_efficiencies = _get_metric(metrics, "right_jets")
    fractions = [f"{format_percent(value['all'])} by {name}" for name, value in jet_set_efficiencies.items()]
    text = (
        "The fraction of complete events (every product matched to a jet) in which every jet is correctly assigned, up "
        "to the decay's symmetries. Uncertainties are 68% intervals. The correct set of jets, in any order, is "
        f"selected in {' and '.join(fractions)}."
    )
    return Section("Efficiency", text, [plot], table)


def build_particle_section(topology: Topology, metrics: Metrics, results: EventResults, per_gev: float) -> Section:
    is_complete = results["events"]["complete"]
    orbits: dict[tuple[Products, ...], dict[str, int]] = {}  # the column of each particle, grouped by symmetry
    for column, (name, members) in enumerate(topology.composites.items()):
        orbits.setdefault(topology.compute_orbit(members), {})[name] = column

    def draw_masses(axes: Axes, columns: list[int]) -> None:
        weights = np.repeat(results["events"]["weight"][is_complete], len(columns))
        masses = {group: results[group]["masses"][is_complete][:, columns].ravel() / per_gev for group in results}
        low, high = np.quantile(masses["events"], [0.02, 0.98])
        edges = np.linspace(max(0, low - (high - low) / 3), high + (high - low) / 2 + 1, 41)
        counts = {group: np.histogram(values, edges, weights=weights)[0] for group, values in masses.items()}
        axes.stairs(counts["events"], edges, fill=True, color="0.85", label="true jets")
        for colour, network in zip(COLOURS, metrics, strict=False):
            axes.stairs(counts[network], edges, color=colour, linewidth=1.5, label=get_display_name(network))

    plots = []
    for orbit in orbits.values() if is_complete.any() else ():
        draw = functools.partial(draw_masses, columns=list(orbit.values()))
        plots.append(Plot(f"mass_{next(iter(orbit))}", draw, f"mass of {', '.join(orbit)} [GeV]", "candidates"))
    efficiencies = _get_metric(metrics, "particles")
    table = [("particle", *efficiencies)]
    for particle in next(iter(efficiencies.values())):
        table.append((particle, *(format_percent(by_particle[particle]) for by_particle in efficiencies.values())))
    text = "Each particle's reconstructed mass and efficiency (all its jets correctly assigned), in complete events."
    return Section("Particles", text, plots, table)


def build_score_section(aucs: dict[str, float | None]) -> Section:
    text = (
        "The AUC of each group of scores in complete events. from_top is evaluated on every jet. The other groups are "
        "evaluated on the true jets in descending pt, so their AUC also drops when the network selects other jets."
    )
    rows = [(group, format_number(auc)) for group, auc in aucs.items()]
    return Section("Scores", text, table=[("group", "AUC"), *rows])


def build_probability_section(metrics: Metrics) -> Section:
    calibrations = _get_metric(metrics, "calibration")

    def draw_purity(axes: Axes) -> None:
        for colour, (name, curve) in zip(COLOURS, _get_metric(metrics, "purity").items(), strict=False):
            points = [point for point in curve if point["purity"]["events"] >= MIN_PURITY_EVENTS]
            cuts = [point["cut"] for point in points]
            purities, errors = unpack_proportions([point["purity"] for point in points])
            axes.errorbar(cuts, purities, errors, fmt=".-", color=colour, label=f"{name}: purity")
            retained = unpack_proportions([point["kept"] for point in points])[0]
            axes.plot(cuts, retained, "--", color=colour, label=f"{name}: correct events retained")
        axes.set(xlim=(-0.02, 1), ylim=(0, 1.45), yticks=np.linspace(0, 1, 6))

    def draw_calibration(axes: Axes) -> None:
        axes.axline((0, 0), slope=1, color="0.7", linewidth=1)
        for name, deciles in calibrations.items():
            observed = unpack_proportions([decile["observed"] for decile in deciles])
            axes.errorbar([decile["predicted"] for decile in deciles], *observed, fmt="o", markersize=4, label=name)

    max_gaps = [
        max((abs(decile["predicted"] - decile["observed"]["value"]) for decile in deciles), default=None)
        for deciles in calibrations.values()
    ]
    table = [
        ("", *calibrations),
        ("AUC, correct against incorrect", *map(format_number, _get_metric(metrics, "auc").values())),
        ("AUC, in complete events", *map(format_number, _get_metric(metrics, "auc_complete").values())),
        ("largest calibration gap", *map(format_number, max_gaps)),
    ]
    text = (
        "The probability, under the training distribution, that an event is complete and every jet is correctly "
        "assigned. Purity is the fraction of such events among all events above a cut. The calibration plot compares "
        "the mean probability with that fraction in each decile."
    )
    plots = [
        Plot("purity", draw_purity, "cut on probability", "fraction"),
        Plot("calibration", draw_calibration, "mean probability", "fraction correctly assigned"),
    ]
    return Section("Probability", text, plots, table)
