"""Complete assignments, enumerated up to symmetry, and HHRecoNN's input variables."""

from math import perm
from typing import Any

import numpy as np

from jetwright.arrays import Array
from jetwright.errors import InputError
from reco.physics.combinatorics import MAX_JETS, Combinatorics, list_jet_sets, rank_jet_sets
from reco.physics.kinematics import KINEMATIC_FIELDS, MAX_ETA, MAX_PHI, compute_delta_r, compute_four_momentum
from reco.physics.naming import to_singular
from reco.physics.topology import Topology

MAX_CANDIDATES = 30_000


def count_candidates(topology: Topology, jet_count: int) -> int:
    return perm(jet_count, len(topology.products)) // len(topology.group)


def compute_candidate_jet_limit(topology: Topology) -> int:
    """Return the largest jet count that has at most `MAX_CANDIDATES` assignments."""
    for jet_count in range(MAX_JETS, len(topology.products) - 1, -1):
        if count_candidates(topology, jet_count) <= MAX_CANDIDATES:
            return jet_count
    raise InputError(
        f"Topology {topology.name}: has over {MAX_CANDIDATES:,} assignments, too many to enumerate. "
        "Declare its symmetries, or use the default network."
    )


class Candidates:
    """The candidates for n jets are the first `counts[n]` rows of `table` [candidates, products]."""

    def __init__(self, topology: Topology, max_jets: int) -> None:
        self.topology = topology
        size = len(topology.products)
        self.arrangements = Combinatorics(topology, size).list_complete_arrangements()
        self.table = list_jet_sets(max_jets, size)[:, self.arrangements].reshape(-1, size).astype("int32")
        self.counts = np.array([count_candidates(topology, jet_count) for jet_count in range(max_jets + 1)], "int32")

    def find_rows(self, truth: np.ndarray) -> np.ndarray:
        """Return the row of `table` that equals each complete assignment [events, products] up to symmetry."""
        codes = self._encode_arrangements(self.arrangements)
        true_codes = self._encode_arrangements(truth.argsort(axis=1).argsort(axis=1))
        order = np.argsort(codes)
        return np.asarray(rank_jet_sets(truth) * len(codes) + order[np.searchsorted(codes[order], true_codes)], "int32")

    def _encode_arrangements(self, arrangements: np.ndarray) -> np.ndarray:
        """Return one integer for each row. It is equal for rows that are related by a symmetry."""
        radices = arrangements.shape[1] ** np.arange(arrangements.shape[1])
        codes = arrangements @ radices
        for permutation in self.topology.group:
            codes = np.minimum(codes, arrangements[:, permutation] @ radices)
        return np.asarray(codes)


def compute_jet_variables(
    xp: Any, inputs: dict[str, Array], fields: dict[str, list[str]], per_gev: float
) -> dict[str, Array]:
    """Return each jet variable [events, jets, 1]. The `inputs` must be sorted, zero-padded and of fixed length.

    Logarithms are of values in GeV. ΔR is 0 to an absent object, and equals Δφ to an object without eta.
    """
    jets = _split_columns(xp, inputs["jets"], fields["jets"])
    energy = compute_four_momentum(xp, *(jets[name] for name in KINEMATIC_FIELDS))[..., 3:]
    variables = {
        "log_pt": xp.log(xp.maximum(jets["pt"] / per_gev, 1e-3)),
        "eta": jets["eta"],
        "phi": jets["phi"],
        "log_e": xp.log(xp.maximum(energy / per_gev, 1e-3)),
    }
    for name in list(fields)[1:]:
        for index in range(inputs[name].shape[1]):
            context = _split_columns(xp, inputs[name][:, index : index + 1], fields[name])
            delta_r = compute_delta_r(xp, jets["eta"], jets["phi"], context.get("eta", jets["eta"]), context["phi"])
            variables[f"delta_r_{to_singular(name)}{index + 1}"] = delta_r * xp.sign(context["pt"])
    return variables | {name: values for name, values in jets.items() if name not in KINEMATIC_FIELDS}


def _split_columns(xp: Any, objects: Array, fields: list[str]) -> dict[str, Array]:
    columns = dict(zip(fields, xp.split(objects, len(fields), axis=-1), strict=True))
    limits = {"eta": MAX_ETA, "phi": MAX_PHI}
    return columns | {name: xp.clip(columns[name], -limit, limit) for name, limit in limits.items() if name in columns}
