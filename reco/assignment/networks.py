"""The registry of assignment networks."""

from collections.abc import Callable
from dataclasses import dataclass

from reco.physics.candidates import compute_candidate_jet_limit, count_candidates
from reco.physics.combinatorics import Combinatorics, compute_jet_limit
from reco.physics.jet_labels import compute_labelling_jet_limit
from reco.physics.topology import Topology
from reco.registry import NetworkEntry

SIZE_OPTIONS = ("layers", "combinations")


def estimate_scorer_cost(topology: Topology, jet_count: int) -> int:
    return Combinatorics(topology, jet_count).estimate_cost(jet_count)


def _estimate_flat_cost(topology: Topology, jet_count: int) -> int:
    return 100


@dataclass(frozen=True)
class AssignmentNetworkEntry(NetworkEntry):
    get_jet_limit: Callable[[Topology], int] = compute_jet_limit  # raises InputError for an unsupported topology
    estimate_cost: Callable[[Topology, int], int] = estimate_scorer_cost  # of predicting one event, in candidates


def _build_labeller_entry(model: str, options: tuple[str, ...]) -> AssignmentNetworkEntry:
    return AssignmentNetworkEntry(model, options, compute_labelling_jet_limit, _estimate_flat_cost)


NETWORKS = {
    "pairnet": AssignmentNetworkEntry("reco.assignment.pairnet:PairNet"),
    "chi2": AssignmentNetworkEntry("reco.assignment.chi_square:ChiSquare"),
    "permutation": AssignmentNetworkEntry(
        "reco.assignment.permutation:Permutation", ("layers",), compute_candidate_jet_limit, count_candidates
    ),
    "dense": _build_labeller_entry("reco.assignment.flat_labellers:DenseLabeller", ("layers",)),
    "colalola": _build_labeller_entry("reco.assignment.flat_labellers:CoLaLoLaLabeller", SIZE_OPTIONS),
    "hydra": _build_labeller_entry("reco.assignment.hydra:Hydra", SIZE_OPTIONS),
}
BUILTIN_NETWORKS = tuple(NETWORKS)
DEFAULT_NETWORK = "pairnet"
BASELINE_NETWORK = "chi2"
