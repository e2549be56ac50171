"""Metrics of jet assignments."""

from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.physics.jet_labels import JetLabels
from reco.physics.kinematics import compute_invariant_mass, gather_momenta
from reco.physics.topology import Products, Topology
from reco.statistics.weighted import compute_proportion, compute_proportions_by_jet_count, compute_roc_auc

CALIBRATION_BINS = 10
PURITY_CUTS = np.arange(20) / 20


def is_correctly_assigned(
    topology: Topology, assignment: np.ndarray, truth: np.ndarray, members: Products | None = None
) -> np.ndarray:
    """Return whether `members` (by default, all products) are truth-matched and assigned correctly, up to symmetry."""
    members = members or tuple(range(truth.shape[1]))
    true_jets = truth[:, members]
    is_correct = np.zeros(len(truth), bool)
    for image in topology.compute_images(members):
        is_correct |= (assignment[:, image] == true_jets).all(axis=1)
    return is_correct & (true_jets >= 0).all(axis=1)


def compute_masses(topology: Topology, jets: np.ndarray, assignment: np.ndarray) -> np.ndarray:
    """Return the invariant masses [events, composites]; NaN where a jet is missing."""
    momenta = gather_momenta(jets, assignment)
    masses = [compute_invariant_mass(np, momenta[:, members].sum(axis=1)) for members in topology.composites.values()]
    return np.array(masses, "float32").reshape(len(masses), len(jets)).T


def evaluate_assignments(topology: Topology, assignment: np.ndarray, truth: np.ndarray) -> ArrayDict:
    members = [topology.members[name] for name in topology.particles_and_resonances]
    by_particle = [is_correctly_assigned(topology, assignment, truth, products) for products in members]
    return {
        "right": is_correctly_assigned(topology, assignment, truth),
        "right_jets": (np.sort(assignment, axis=1) == np.sort(truth, axis=1)).all(axis=1),
        "right_particles": np.stack(by_particle, axis=1),
    }


def evaluate_scores(topology: Topology, outputs: ArrayDict, truth: np.ndarray) -> ArrayDict:
    """Return ALPACA's scores, and their labels under `true_…`. A label is -1 for padding and in incomplete events."""
    order = outputs["jet_order"]
    is_match = (truth[:, :, None] == order[:, None, :]) & (truth >= 0)[..., None]
    is_complete = is_match.any(axis=2).all(axis=1, keepdims=True)
    results: ArrayDict = {}
    for name, labels in JetLabels(topology).encode_labels(is_match.argmax(axis=2), order.shape[1]).items():
        has_label = is_complete & (order >= 0) if name == "from_top" else is_complete
        results |= {name: outputs[name], f"true_{name}": np.where(has_label, labels, -1).astype("int8")}
    return results


def compute_score_aucs(results: ArrayDict, weights: np.ndarray) -> dict[str, float | None]:
    """Return the AUC of each group of scores from `evaluate_scores`, pooled over the jet positions."""
    groups = {name.removeprefix("true_"): labels for name, labels in results.items() if name.startswith("true_")}
    return {
        name: compute_roc_auc(results[name][labels >= 0], labels[labels >= 0] == 1, weights[np.nonzero(labels >= 0)[0]])
        for name, labels in groups.items()
    }


def compute_metrics(topology: Topology, events: ArrayDict, results: ArrayDict) -> dict[str, Any]:
    """Return the metrics of docs/runs.md.

    `events` has `weight`, `jets` and `complete`. `results` is the output of `evaluate_assignments` plus `probability`.
    """
    weights = events["weight"]
    is_complete = events["complete"]
    is_correct = results["right"]
    probability = results["probability"]

    def compute_fraction(mask: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
        return compute_proportion(mask[rows], weights[rows])

    def compute_efficiency(mask: np.ndarray) -> dict[str, Any]:
        return compute_proportions_by_jet_count(mask[is_complete], weights[is_complete], events["jets"][is_complete])

    def compute_calibration(rows: np.ndarray) -> dict[str, Any]:
        predicted = float(np.average(probability[rows], weights=weights[rows]))
        return {"predicted": predicted, "observed": compute_fraction(is_correct, rows)}

    def compute_purity(cut: float) -> dict[str, Any]:
        mask = probability >= cut
        purity = compute_fraction(is_correct, mask)
        return {"cut": float(cut), "purity": purity, "kept": compute_fraction(mask, is_correct)}

    deciles = np.array_split(np.argsort(probability, kind="stable"), CALIBRATION_BINS)
    particles = zip(topology.particles_and_resonances, results["right_particles"].T, strict=True)
    return {
        "efficiency": compute_efficiency(is_correct),
        "right_jets": compute_efficiency(results["right_jets"]),
        "particles": {name: compute_fraction(mask, is_complete) for name, mask in particles},
        "calibration": [compute_calibration(rows) for rows in deciles if weights[rows].sum() > 0],
        "purity": [compute_purity(cut) for cut in PURITY_CUTS],
        "auc": compute_roc_auc(probability, is_correct, weights),
        "auc_complete": compute_roc_auc(probability[is_complete], is_correct[is_complete], weights[is_complete]),
    } | ({"score_auc": aucs} if (aucs := compute_score_aucs(results, weights)) else {})
