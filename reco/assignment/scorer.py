"""Networks that score each particle's candidates."""

from typing import Any

import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.assignment.network import MASKED, AssignmentNetwork
from reco.assignment.spec import AssignmentSpec
from reco.assignment.tables import IndexTables
from reco.layers.spec_model import Inputs
from reco.physics.combinatorics import BEAM_WIDTH, TRAINING_BEAM_WIDTH, Combinatorics
from reco.physics.kinematics import compute_combined_mass
from reco.physics.topology import Products


class Scorer(AssignmentNetwork):
    """An assignment's score is the sum of its blocks' candidate scores. A candidate with padding scores `MASKED`."""

    learns_from_incomplete_events = True

    def __init__(self, spec: AssignmentSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.combinatorics = Combinatorics(spec.topology, spec.max_jets, spec.beam)

    @property
    def min_jets(self) -> int:
        return len(self.spec.topology.products)

    def labels(self, truth: np.ndarray) -> np.ndarray:
        return self.combinatorics.encode_labels(truth)

    def training_cost(self, jets: int) -> float:
        return self.combinatorics.estimate_cost(jets)

    def build_tables(self, inputs: Inputs, training: bool = False) -> IndexTables:
        event_count, jet_count = ops.shape(inputs["jets"])[:2]
        beam_width = TRAINING_BEAM_WIDTH if training else self.spec.beam or BEAM_WIDTH
        return IndexTables(self.combinatorics, event_count, jet_count, beam_width)

    def compute_true_masses(self, jets: np.ndarray, truth: np.ndarray, products: Products) -> np.ndarray:
        """Return the masses [events, images] of the symmetry images of `products`, or NaN where one is unmatched."""
        orbit = self.spec.topology.compute_orbit(products)
        return np.stack([compute_combined_mass(jets, truth[:, image]) for image in orbit], axis=1)


def compute_padding_penalty(jet_mask: Array, tables: IndexTables, size: int) -> Array:
    """Return `MASKED` for each set of `size` jets that contains padding, and 0 for the others [sets, events]."""
    return tables.gather_member(ops.squeeze(1.0 - jet_mask, -1) * MASKED, size, -1)
