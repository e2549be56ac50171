"""The spec of an assignment model."""

from typing import Any

import numpy as np

from jetwright.arrays import Array
from reco.physics.topology import Topology
from reco.spec import SelectingSpec

NORMALISED_HT = 1000.0  # GeV


class AssignmentSpec(SelectingSpec, frozen=True):
    topology: Topology
    scale_blind: bool = False
    beam: int | None = None  # a beam width, which forces beam search
    classes: list[str] = []  # of a classification head
    physics: bool = False  # the graph also returns four-vectors, particle probabilities and the runner-up

    @property
    def object_limits(self) -> dict[str, int]:
        return {"jets": self.max_jets} | self.topology.context

    def preprocess_inputs(self, xp: Any, inputs: dict[str, Array]) -> dict[str, Array]:
        """Also normalise pt and mass by the event's HT if `scale_blind` is set."""
        inputs = super().preprocess_inputs(xp, inputs)
        if not self.scale_blind:
            return inputs
        ht = xp.maximum(xp.sum(inputs["jets"][..., :1], axis=1, keepdims=True), self.per_gev)
        factor = NORMALISED_HT * self.per_gev / ht
        masks = {name: np.isin(fields, ("pt", "mass")).astype("float32") for name, fields in self.fields.items()}
        return inputs | {name: inputs[name] * (factor * mask + (1 - mask)) for name, mask in masks.items()}
