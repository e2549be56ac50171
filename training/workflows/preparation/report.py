"""Control plots of the truth matching."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from reco.events.container import Events
from reco.physics.topology import Topology
from reco.statistics.assignment import compute_masses
from reco.statistics.weighted import compute_proportion, compute_proportions_by_jet_count
from training.report.formatting import format_percent, summarise_by_jet_count
from training.report.page import Section
from training.report.plots import Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def build_matching_sections(topology: Topology, events: Events, per_gev: float, match_radius: float) -> list[Section]:
    assert events.truth is not None
    weights = events.weights
    is_matched = events.truth >= 0

    def draw_histograms(values: np.ndarray, labels: list[str], max_value: float, axes: Axes) -> None:
        edges = np.linspace(0, max_value, 51)
        for label, column in zip(labels, values.T, strict=True):
            is_finite = np.isfinite(column)
            axes.stairs(np.histogram(column[is_finite], edges, weights=weights[is_finite])[0], edges, label=label)

    def draw_delta_r(axes: Axes) -> None:
        draw_histograms(events.auxiliary["delta_r"], topology.products, 1, axes)
        axes.axvline(match_radius, color="0.6", linestyle="--")
        axes.set_yscale("log")

    complete_fractions = compute_proportions_by_jet_count(events.is_complete, weights, events.count_jets())
    plot, table = summarise_by_jet_count("complete", {"complete": complete_fractions})
    text = "The fraction of events with every product matched to a jet."
    sections = [Section("Complete events", text, [plot], table)]

    counts = np.bincount(is_matched.sum(axis=1), weights, is_matched.shape[1] + 1)
    plots = [Plot("matched", lambda axes: axes.bar(range(len(counts)), counts), "matched products", "events")]
    if "delta_r" in events.auxiliary:
        draw_pt_ratio = functools.partial(draw_histograms, events.auxiliary["pt_ratio"], topology.products, 2.5)
        plots.append(Plot("delta_r", draw_delta_r, "ΔR from the quark to the nearest jet", "events"))
        plots.append(Plot("pt_ratio", draw_pt_ratio, "matched jet pt / quark pt", "events"))
    table = [("product", "matched")]
    for product, has_jet in zip(topology.products, is_matched.T, strict=True):
        table.append((product, format_percent(compute_proportion(has_jet, weights))))
    sections.append(Section("Products", "The matching efficiency and resolution of each product.", plots, table))

    masses = compute_masses(topology, events.inputs["jets"], events.truth) / per_gev
    if np.isfinite(masses).any():
        max_mass = 1.2 * float(np.nanquantile(masses, 0.99)) + 1
        draw_masses = functools.partial(draw_histograms, masses, list(topology.composites), max_mass)
        text = "From the matched jets. Each should peak at its particle's mass; if not, check the order of the truth."
        sections.append(Section("Masses", text, [Plot("masses", draw_masses, "mass [GeV]", "events")]))
    return sections
