"""A linear autoencoder, whose optimal weights are the principal components."""

from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array

ERROR_QUANTILE = 0.995  # of the training events' reconstruction errors, above which the penalty starts
ERROR_WEIGHT = 10.0


class LinearCode(keras.layers.Layer):
    """Rows [events, values] → their standardised code [events, size], and a penalty [events].

    The reconstruction error mostly measures an event's complexity. It is therefore penalised only above
    `ERROR_QUANTILE`, which detects anomalies outside the code's subspace.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.mean = self.add_weight(shape=input_shape[-1:], initializer="zeros", trainable=False)
        self.basis = self.add_weight(shape=(input_shape[-1], self.size), initializer="zeros", trainable=False)
        self.std = self.add_weight(shape=(self.size,), initializer="ones", trainable=False)
        self.error_limit = self.add_weight(shape=(), initializer="ones", trainable=False)

    def adapt(self, rows: np.ndarray, seed: int) -> None:
        from sklearn.utils.extmath import randomized_svd

        centred = rows - rows.mean(axis=0)
        _, singular_values, basis = randomized_svd(centred, self.size, random_state=seed)
        # A constant direction contains only rounding error.
        min_std = 1e-3 * max(float(singular_values[0]), 1e-20) / np.sqrt(len(rows))
        errors = np.square(centred - centred @ basis.T @ basis).sum(axis=1)
        self.mean.assign(rows.mean(axis=0))
        self.basis.assign(basis.T)
        self.std.assign(np.maximum(singular_values / np.sqrt(len(rows)), min_std))
        self.error_limit.assign(max(np.quantile(errors, ERROR_QUANTILE), 1e4 * min_std**2, 1e-30))

    def reconstruct_rows(self, rows: Array) -> Array:
        return ops.matmul(ops.matmul(rows - self.mean, self.basis), ops.transpose(self.basis)) + self.mean

    def call(self, rows: Array) -> tuple[Array, Array]:
        error = ops.minimum(ops.sum(ops.square(rows - self.reconstruct_rows(rows)), axis=1) / self.error_limit, 1e30)
        code = ops.clip(ops.matmul(rows - self.mean, self.basis) / self.std, -1e4, 1e4)
        return code, ERROR_WEIGHT * ops.log(ops.maximum(error, 1.0))
