"""The map from a table's variables to the latent space in which data and background are compared."""

from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.anomaly.flow import ConditionalFlow
from reco.anomaly.gaussianise import Gaussianise
from reco.layers.column_scaling import ColumnScaling

LATENT_RESOLUTION = 0.05  # bounds the flow's smearing of a repeated value, such as a column's minimum


@keras.saving.register_keras_serializable(package="jetwright")
class Encoder(keras.layers.Layer):
    """Transforms each of `variables` columns to a unit Gaussian for the background.

    If `decorrelated`, an additional first column is the mass, and the others pass through a flow conditioned on it.
    """

    def __init__(self, variables: int, decorrelated: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.variable_count = variables
        self.decorrelated = decorrelated
        self.finish = Gaussianise()
        if decorrelated:
            self.scale_mass = ColumnScaling()
            self.scale = Gaussianise()
            self.flow = ConditionalFlow(variables)
        self(ops.zeros((1, variables + 1 if decorrelated else variables)))

    def compute_latent(self, values: Array) -> Array:
        if not self.decorrelated:
            return values
        return self.flow(ops.concatenate([self.scale_mass(values[:, :1]), self.scale(values[:, 1:])], axis=1))

    def adapt_output_scaling(self, latent: np.ndarray, weights: np.ndarray) -> None:
        self.finish.adapt(latent, weights, LATENT_RESOLUTION if self.decorrelated else 0.0)

    def call(self, values: Array) -> Array:
        return self.finish(self.compute_latent(values))

    def get_config(self) -> dict[str, Any]:
        return {"variables": self.variable_count, "decorrelated": self.decorrelated}
