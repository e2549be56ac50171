"""A quantile transform of each column."""

import keras
import numpy as np
from keras import ops
from scipy.special import ndtr

from jetwright.arrays import Array
from reco.statistics.weighted import compute_quantiles

KNOTS = np.linspace(-3.6, 3.6, 49)
MAX_ADAPT_ROWS = 300_000


class Gaussianise(keras.layers.Layer):
    """A monotonic, piecewise-linear map of each column of [rows, columns] to a unit Gaussian, clipped at ±3.6.

    A non-finite value counts as the minimum.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (input_shape[-1], len(KNOTS) - 1)
        self.starts = self.add_weight(shape=shape, initializer="zeros", trainable=False)
        self.slopes = self.add_weight(shape=shape, initializer="zeros", trainable=False)
        self.increments = self.add_weight(shape=shape, initializer="zeros", trainable=False)
        self.minima = self.add_weight(shape=shape[:1], initializer="zeros", trainable=False)

    def adapt(self, rows: np.ndarray, weights: np.ndarray, resolution: float = 0.0) -> None:
        """Values within `resolution` of each other count as tied, so that their rounding error is not amplified."""
        step = len(rows) // MAX_ADAPT_ROWS + 1
        starts, slopes, increments = np.zeros((3, *self.starts.shape))
        minima = np.zeros(self.minima.shape)
        for index, column in enumerate(rows[::step].T):
            is_finite = np.isfinite(column)
            column = np.where(is_finite, column, column[is_finite].min() if is_finite.any() else 0)
            quantiles = compute_quantiles(column, weights[::step], ndtr(KNOTS)).astype("float64")
            ties = np.r_[0, np.cumsum(np.diff(quantiles) > resolution)]  # tied quantiles get the mean of their knots
            edges, outputs = (np.bincount(ties, values) / np.bincount(ties) for values in (quantiles, KNOTS))
            minima[index] = outputs[0]
            starts[index, : len(edges) - 1] = edges[:-1]
            slopes[index, : len(edges) - 1] = 1 / np.maximum(np.diff(edges), 1e-30)
            increments[index, : len(edges) - 1] = np.diff(outputs)
        self.set_weights([starts, slopes, increments, minima])

    def call(self, values: Array) -> Array:
        values = ops.clip(ops.where(ops.isfinite(values), values, -1e30), -1e30, 1e30)
        fractions = ops.clip((ops.expand_dims(values, -1) - self.starts) * self.slopes, 0.0, 1.0)
        return ops.sum(fractions * self.increments, axis=-1) + self.minima
