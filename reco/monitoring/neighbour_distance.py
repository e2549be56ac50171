"""The Euclidean distance to the nearest normal sample."""

import math

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.monitoring.bank import compute_nearest_squared_distance, select_coreset
from reco.monitoring.pca_distance import MIN_VARIANCE

STORED_SAMPLE_COUNT = 256


class NeighbourDistance(keras.layers.Layer):
    """[samples, ...] → the squared distance to the nearest stored sample, relative to the total variance [samples]."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.width = math.prod(input_shape[1:])
        self.centre = self.add_weight(shape=(self.width,), initializer="zeros", trainable=False)
        self.factor = self.add_weight(shape=(), initializer="ones", trainable=False)
        self.points = self.add_weight(shape=(self.width, STORED_SAMPLE_COUNT), initializer="zeros", trainable=False)

    def adapt(self, features: np.ndarray) -> None:
        features = features.reshape(len(features), -1)
        centre = features.mean(axis=0)
        factor = 1 / np.sqrt(np.sum(features.var(axis=0) + MIN_VARIANCE))
        points = (features - centre) * factor
        self.set_weights([centre, np.array(factor), select_coreset(points, STORED_SAMPLE_COUNT).T])

    def call(self, features: Array) -> Array:
        points = (ops.reshape(features, (-1, self.width)) - self.centre) * self.factor
        return compute_nearest_squared_distance(points, self.points)
