"""The base class of the assignment networks."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jetwright.arrays import Array, ArrayDict
from reco.assignment.spec import AssignmentSpec
from reco.layers.spec_model import Inputs, SpecModel

MASKED = -1e30


class Answer(NamedTuple):
    enough_jets: Array  # [events]
    jets: Array  # [events, products]: indices into the sorted jets
    outputs: dict[str, Array]  # `probability` [events], and any additional outputs


class AssignmentNetwork(SpecModel):
    """Accepts sorted, zero-padded collections. `Assigner` implements the rest of the graph contract."""

    spec_type = AssignmentSpec
    spec: AssignmentSpec
    learns_from_incomplete_events = False
    trains_until_plateau = False
    scores_each_jet = False  # if set, the graph also returns `jet_order`

    def adapt(self, inputs: ArrayDict, truth: np.ndarray, weights: np.ndarray) -> None:
        """Set the weights that are not learned by gradient descent from the training events."""

    def call(self, inputs: Inputs) -> Answer:
        raise NotImplementedError

    def labels(self, truth: np.ndarray) -> np.ndarray:
        """Encode `truth` [events, products], which has indices into the sorted jets, for `event_losses`."""
        raise NotImplementedError

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        """Return the loss of each event [events]. `batch` contains the inputs, `truth` and `labels`."""
        raise NotImplementedError

    def log_probability(self, batch: Inputs) -> Array:
        """Return the log probability [events] of the complete assignment in `batch`. Explanations attribute it."""
        return -self.event_losses(batch)

    def training_cost(self, jets: int) -> float:
        """Estimate the cost of one event, in candidates. If it grows with `jets`, batches are bucketed by jet count."""
        return 100.0

    def calibrate(self, validation_loss: Callable[[], float], batches: Iterable[Inputs]) -> None:
        """Calibrate `probability` on the validation events. Each batch contains the inputs, `truth` and `weight`."""
        raise NotImplementedError
