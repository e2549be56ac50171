"""The nearest-neighbour distance to a memory bank of bounded size."""

from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array

SHRINKAGE = 0.01  # the fraction of the mean variance that is added to the variance of every direction


class Bank(keras.layers.Layer):
    """[points, features] → the log distance to the nearest stored point [points].

    The features are whitened, so that a direction with little variance among the stored points has a large weight.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def build(self, input_shape: tuple[int, ...]) -> None:
        width = input_shape[-1]
        self.centre = self.add_weight(shape=(width,), initializer="zeros", trainable=False)
        self.whitening = self.add_weight(shape=(width, width), initializer="zeros", trainable=False)
        self.points = self.add_weight(shape=(width, self.size), initializer="zeros", trainable=False)

    def adapt(self, features: np.ndarray, scatter: np.ndarray | None = None) -> None:
        """Whiten by the covariance of the residuals `scatter` [any, features], or by default that of `features`."""
        features = features.astype("float64")
        centre = features.mean(axis=0)
        scatter = features - centre if scatter is None else scatter
        variances, directions = np.linalg.eigh(scatter.T @ scatter / len(scatter))
        min_variance = max(SHRINKAGE * variances.mean(), 1e-6 * np.mean(features**2), 1e-12)
        whitening = directions / np.sqrt(variances.clip(0) + min_variance)
        points = ((features - centre) @ whitening).astype("float32")
        self.set_weights([centre, whitening, select_coreset(points, self.size).T])

    def call(self, features: Array) -> Array:
        points = ops.matmul(features - self.centre, self.whitening)
        return ops.log(compute_nearest_squared_distance(points, self.points) + 1) / 2


def compute_nearest_squared_distance(points: Array, stored_points: Array) -> Array:
    """`points` is [points, features], and `stored_points` is [features, any]."""
    nearest = ops.argmax(2 * ops.matmul(points, stored_points) - ops.sum(stored_points**2, axis=0), axis=1)
    # The expanded square has too much cancellation error to be used as the distance.
    differences = points - ops.take(ops.transpose(stored_points), nearest, axis=0)
    return ops.sum(differences**2, axis=1)


def select_coreset(points: np.ndarray, count: int) -> np.ndarray:
    """Return `count` of `points` by farthest-point sampling, which retains rare modes. Too few points are repeated."""
    if len(points) <= count:
        return points[np.arange(count) % len(points)]
    indices = [0]
    squares = np.sum(points**2, axis=1)
    distances = np.full(len(points), np.inf)
    while len(indices) < count:
        distances = np.minimum(distances, squares + squares[indices[-1]] - 2 * (points @ points[indices[-1]]))
        indices.append(int(distances.argmax()))
    return points[indices]
