"""The Lorentz layer of Butter, Kasieczka, Plehn and Russell (arXiv:1707.08966)."""

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.cola import UPDATE_SCALE
from reco.physics.kinematics import MASS_SQUARED, PT_SQUARED


class LoLa(keras.layers.Layer):
    """Four-vectors k [events, 4, vectors] → for each: m², pT, Σ w E and Σ v (k - k')², as [events, 4 * vectors].

    The sums run over all the vectors k', with trainable weights w and v. The square uses the Minkowski metric.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.count = input_shape[-1]
        self.energy_change = self.add_weight(shape=(self.count, self.count), initializer="zeros")
        self.distance_change = self.add_weight(shape=(self.count, self.count), initializer="zeros")

    def call(self, vectors: Array) -> Array:
        def contract_with(others: Array, metric: np.ndarray) -> Array:
            return ops.sum(vectors * others * metric[:, None], axis=1)

        mass_squared = contract_with(vectors, MASS_SQUARED)
        pt = ops.sqrt(contract_with(vectors, PT_SQUARED) + 1e-4)  # the offset keeps the gradient finite for padding
        energy = ops.matmul(vectors[:, 3], UPDATE_SCALE * self.energy_change + np.eye(self.count, dtype="float32"))
        weights = (self.distance_change + 1.0) / self.count
        # The square is expanded, so that no tensor has an axis for pairs.
        distance = mass_squared * ops.sum(weights, axis=0) + ops.matmul(mass_squared, weights)
        distance -= 2 * contract_with(ops.matmul(vectors, weights), MASS_SQUARED)
        return ops.concatenate([mass_squared, pt, energy, distance], axis=-1)
