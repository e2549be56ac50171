"""The base class of the anomaly models."""

import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.anomaly.spec import AnomalySpec
from reco.layers.batches import map_tensor_batches
from reco.layers.spec_model import Inputs, SpecModel


class AnomalyModel(SpecModel):
    """Accepts the file's columns, or an image. Returns `score` [events], and each member's as `members`."""

    spec_type = AnomalySpec
    spec: AnomalySpec

    @property
    def column_names(self) -> list[str]:
        """The columns that `select_values` returns for a table."""
        return self.spec.variables

    def select_values(self, inputs: Inputs) -> Array:
        if self.spec.image:
            return inputs["image"]
        return self.spec.select_columns(ops, inputs["features"], self.column_names)

    def score_members(self, values: Array) -> Array:
        raise NotImplementedError

    def combine_members(self, member_scores: Array) -> Array:
        return ops.mean(member_scores, axis=1)

    def call(self, inputs: Inputs) -> dict[str, Array]:
        member_scores = self.score_members(self.select_values(inputs))  # [events, members]
        return {"score": self.combine_members(member_scores), "members": member_scores}

    def predict_scores(self, values: np.ndarray) -> np.ndarray:
        return map_tensor_batches(lambda batch: self.combine_members(self.score_members(batch)), values)
