"""The standardisation of each cell of a map."""

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array

MIN_STD = 1e-4
MAX_PULL = 1e4


class Pulls(keras.layers.Layer):
    """[samples, channels, rows, columns] → each cell's deviation from its mean, in standard deviations.

    No standard deviation is below its channel's median, so that a cell that is constant in training has a finite pull.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.centre = self.add_weight(shape=input_shape[1:], initializer="zeros", trainable=False)
        self.factor = self.add_weight(shape=input_shape[1:], initializer="ones", trainable=False)

    def adapt(self, maps: np.ndarray) -> None:
        stds = maps.std(axis=0, dtype="float64")
        for std in stds:
            varying = std[std > MIN_STD]
            np.maximum(std, np.median(varying) if varying.size else 10 * MIN_STD, out=std)
        self.set_weights([maps.mean(axis=0, dtype="float64"), 1 / stds])

    def call(self, maps: Array) -> Array:
        return ops.clip((maps - self.centre) * self.factor, -MAX_PULL, MAX_PULL)
