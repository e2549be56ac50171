"""Input scaling that is robust to long tails, missing values and sentinels such as -999."""

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array

MAX_ADAPT_ROWS = 50_000
MAX_SCALED = 1e6


class ColumnScaling(keras.layers.Layer):
    """asinh((x - median) / width) for each column of [..., columns].

    A non-finite value maps below the training range or, if the column was always finite in training, to the median.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.centre = self.add_weight(shape=input_shape[-1:], initializer="zeros", trainable=False)
        self.factor = self.add_weight(shape=input_shape[-1:], initializer="ones", trainable=False)
        self.fill_value = self.add_weight(shape=input_shape[-1:], initializer="zeros", trainable=False)

    def adapt(self, rows: np.ndarray, min_widths: np.ndarray | float = 0.0) -> None:
        """`min_widths` avoids amplifying the rounding error of a computed column that is otherwise constant."""
        parameters = []
        columns = np.asarray(rows[:MAX_ADAPT_ROWS], "float64").T
        for column, min_width in zip(columns, np.broadcast_to(min_widths, len(columns)), strict=True):
            is_finite = np.isfinite(column)
            # Each distinct value counts once, so that a frequent sentinel does not compress the other values.
            distinct = np.unique(column[is_finite]) if is_finite.any() else np.zeros(1)
            low, centre, high = np.quantile(distinct, [0.16, 0.5, 0.84])
            factor = 1 / max((high - low) / 2, min_width) if high - low > 1e-30 else 0.0
            fill_value = np.arcsinh(max((distinct[0] - centre) * factor, -MAX_SCALED)) - 2
            parameters.append((centre, factor, 0.0 if is_finite.all() else fill_value))
        self.set_weights(np.transpose(parameters))

    def call(self, values: Array) -> Array:
        is_finite = ops.isfinite(values)
        shifted = ops.clip(ops.where(is_finite, values, 0.0) - self.centre, -1e38, 1e38)
        scaled = ops.arcsinh(ops.clip(shifted * self.factor, -MAX_SCALED, MAX_SCALED))
        return ops.where(is_finite, scaled, ops.convert_to_tensor(self.fill_value))
