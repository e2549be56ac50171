"""The Mahalanobis distance under probabilistic PCA."""

import math

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array

MAX_COMPONENTS = 32
SAMPLES_PER_COMPONENT = 3
MIN_VARIANCE = 1e-5


class PcaDistance(keras.layers.Layer):
    """[samples, ...] → the squared distance for each feature [samples].

    It is the sum of the whitened principal components and of the reconstruction error, which has one variance.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.width = math.prod(input_shape[1:])
        self.centre = self.add_weight(shape=(self.width,), initializer="zeros", trainable=False)
        shape = (self.width, min(self.width, MAX_COMPONENTS))
        self.components = self.add_weight(shape=shape, initializer="zeros", trainable=False)
        self.precisions = self.add_weight(shape=shape[1:], initializer="zeros", trainable=False)
        self.residual_precision = self.add_weight(shape=(), initializer="ones", trainable=False)

    def adapt(self, features: np.ndarray) -> None:
        features = features.reshape(len(features), -1).astype("float64")
        centre = features.mean(axis=0)
        _, singular_values, directions = np.linalg.svd(features - centre, full_matrices=False)
        variances = singular_values**2 / len(features)
        count = min(self.components.shape[1], len(features) // SAMPLES_PER_COMPONENT)
        residual_variance = variances[count:].sum() / max(self.width - count, 1)
        components = np.zeros(self.components.shape)
        components[:, :count] = directions[:count].T
        precisions = np.zeros(self.precisions.shape)
        precisions[:count] = 1 / (variances[:count] + MIN_VARIANCE)
        self.set_weights([centre, components, precisions, np.array(1 / (residual_variance + MIN_VARIANCE))])

    def call(self, features: Array) -> Array:
        centred = ops.reshape(features, (-1, self.width)) - self.centre
        coordinates = ops.matmul(centred, self.components)
        residuals = centred - ops.matmul(coordinates, ops.transpose(self.components))
        residual_term = ops.sum(ops.square(residuals), axis=1) * self.residual_precision
        return (ops.sum(ops.square(coordinates) * self.precisions, axis=1) + residual_term) / self.width
