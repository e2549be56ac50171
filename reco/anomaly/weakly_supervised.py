"""The score of a classifier that is trained to distinguish data from background."""

from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.anomaly.model import AnomalyModel
from reco.anomaly.spec import AnomalySpec
from reco.layers.spec_model import Inputs

MAX_ROUNDING_ERROR = 2e-4  # of an encoded value


@keras.saving.register_keras_serializable(package="jetwright")
class WeaklySupervised(AnomalyModel):
    """An `Encoder`, then `Bumps`, `Trees` or a `DenseEnsemble`."""

    def __init__(self, spec: AnomalySpec, encoder: Any, classifier: Any, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.encoder, self.classifier = (
            keras.saving.deserialize_keras_object(layer) if isinstance(layer, dict) else layer
            for layer in (encoder, classifier)
        )

    @property
    def column_names(self) -> list[str]:
        return ([self.spec.mass] if self.spec.mass and self.encoder.decorrelated else []) + self.spec.variables

    def score_members(self, values: Array) -> Array:
        return self.classifier(self.encoder(values))

    def combine_members(self, member_scores: Array) -> Array:
        return self.classifier.combine_members(member_scores)

    def is_near_threshold(self, inputs: Inputs) -> np.ndarray:
        """For `Trees`, return whether each event is so near a threshold that rounding determines its branch."""
        encoded = self.encoder(self.select_values(inputs))
        below = ops.convert_to_numpy(self.classifier(encoded - MAX_ROUNDING_ERROR))
        above = ops.convert_to_numpy(self.classifier(encoded + MAX_ROUNDING_ERROR))
        return np.asarray((below != above).any(axis=1))

    def get_config(self) -> dict[str, Any]:
        layers = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in ("encoder", "classifier")}
        return super().get_config() | layers
