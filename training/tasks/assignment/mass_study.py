"""The mass response and background sculpting of the topology's largest particle and its symmetric partners."""

from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from reco.assignment.spec import AssignmentSpec
from reco.events.container import Events
from reco.events.cropping import OutlierCropper
from reco.io.reading.dataset import Dataset
from reco.physics.topology import Topology
from reco.statistics.assignment import compute_masses
from reco.statistics.masses import MAX_MASS_POINTS, ONE_SIGMA, compute_mass_point_metrics, has_broad_spectrum
from training.report.page import Section
from training.runner.protocols import EventResults
from training.tasks.assignment import mass_report
from training.tasks.assignment.metadata import TrainedMasses

MAX_SAMPLE_SIZE = 200_000
BIN_COUNT = 40


def _compute_true_masses(topology: Topology, events: Events) -> np.ndarray:
    """Return the masses [events, composites] of the true jets in an evenly spaced subsample of `events`."""
    assert events.truth is not None
    stride = len(events) // MAX_SAMPLE_SIZE + 1
    return compute_masses(topology, events.inputs["jets"][::stride], events.truth[::stride])


def spans_mass_range(topology: Topology, events: Events) -> bool:
    """Whether every resonance has a broad spectrum. Unless scale-blind, a network would then learn the mass grid."""
    return bool(topology.composites) and all(map(has_broad_spectrum, _compute_true_masses(topology, events).T))


def _select_masses(spec: AssignmentSpec, composite_masses: np.ndarray) -> np.ndarray:
    """Return the columns of the largest particle and its symmetric partners, in GeV."""
    composites = list(spec.topology.composites.values())
    orbit = spec.topology.compute_orbit(max(composites, key=len)) if composites else ()
    columns = [column for column, members in enumerate(composites) if tuple(sorted(members)) in orbit]
    return composite_masses[:, columns] / spec.per_gev


def summarise_true_masses(spec: AssignmentSpec, events: Events) -> TrainedMasses:
    masses = _select_masses(spec, _compute_true_masses(spec.topology, events))
    if not np.isfinite(masses).any():
        return {}
    points = events.auxiliary["mass_point"][events.is_complete] if "mass_point" in events.auxiliary else np.empty(0)
    points = np.unique(points[np.isfinite(points)])
    return {
        "one_mass": len(points) == 1 if len(points) else not has_broad_spectrum(masses),
        "central": np.nanquantile(masses, ONE_SIGMA).tolist(),
        "points": points[:MAX_MASS_POINTS].tolist(),
    }


def histogram_background(spec: AssignmentSpec, background: Events, outputs: dict[str, ArrayDict]) -> dict[str, Any]:
    """Return each network's spectrum of reconstructed masses."""
    masses = {}
    for network, output in outputs.items():
        composite_masses = compute_masses(spec.topology, background.inputs["jets"], output["assignment"].astype(int))
        masses[network] = _select_masses(spec, composite_masses)
    edges = np.linspace(0, 1.1 * np.quantile(np.concatenate(list(masses.values())), 0.99) + 1, BIN_COUNT + 1)
    counts = {
        network: np.histogram(values.ravel(), edges, weights=np.repeat(background.weights, values.shape[1]))[0].tolist()
        for network, values in masses.items()
    }
    return {"events": len(background), "edges": edges.tolist(), "counts": counts}


def evaluate_masses(
    spec: AssignmentSpec, trained_masses: TrainedMasses, results: EventResults, spectra: dict[str, Any] | None
) -> tuple[dict[str, Any], list[Section]]:
    if not spec.topology.composites:
        return {}, []
    is_complete = results["events"]["complete"]
    events = take_rows(results["events"], is_complete)
    true_masses = _select_masses(spec, events["masses"])
    has_point = np.isfinite(events["mass_point"])
    predicted_masses = {}
    point_metrics = {}
    for network in (group for group in results if group != "events"):
        predicted_masses[network] = _select_masses(spec, results[network]["masses"][is_complete])
        is_correct = results[network]["right"][is_complete]
        arrays = (events["mass_point"], true_masses, predicted_masses[network], is_correct, events["weight"])
        point_metrics[network] = compute_mass_point_metrics(*(values[has_point] for values in arrays))
    introduction = mass_report.describe_training(trained_masses, spec.scale_blind)
    metrics = {"trained_masses": trained_masses, "mass_points": next(iter(point_metrics.values()))}
    sections = [mass_report.build_mass_section(introduction, true_masses, predicted_masses, point_metrics)]
    if spectra:
        metrics["background"] = spectra
        sections.append(mass_report.build_background_section(spectra, trained_masses))
    return metrics, sections


def read_background(dataset: Dataset, spec: AssignmentSpec) -> Events:
    """Read the first events of each source that have a jet for every product."""
    chunks = []
    cropper = OutlierCropper(spec.object_limits)
    for source_index in range(len(dataset.column_maps)):
        remaining_count = MAX_SAMPLE_SIZE // len(dataset.column_maps) + 1
        for events in dataset.select_source(source_index):
            selected = events[events.count_jets() >= len(spec.topology.products)][:remaining_count]
            chunks += cropper.update_and_partition(selected)
            remaining_count -= len(selected)
            if not remaining_count:
                break
    if not (spec.topology.composites and any(map(len, chunks))):
        raise dataset.sources[0].build_error(
            f"no event has enough jets to reconstruct a mass in {spec.topology.name}. Check --background."
        )
    return cropper.concatenate(chunks)
