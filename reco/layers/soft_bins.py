"""Input scaling that also resolves narrow peaks."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array

BROAD_LEVELS = np.array([0.02, 0.35, 0.65, 0.98])
PEAK_LEVELS = np.array([0.005, 0.04, 0.13, 0.3, 0.5, 0.7, 0.87, 0.96, 0.995])


class SoftBins(keras.layers.Layer):
    """Encode each feature as three (or `steps`) tanh steps at its quantiles: [..., features] → [..., all steps].

    The first feature gets additional, narrower steps across each of `peak_count` peaks. The outputs are between
    -1 and 1, which bounds the effect of an outlier.
    """

    def __init__(self, peak_count: int = 0, steps: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.peak_count = peak_count
        self.levels = np.linspace(0.01, 0.99, steps + 1) if steps else BROAD_LEVELS

    def build(self, input_shape: tuple[int, ...]) -> None:
        step_count = input_shape[-1] * (len(self.levels) - 1) + self.peak_count * (len(PEAK_LEVELS) - 1)
        self.slope = self.add_weight(shape=(input_shape[-1], step_count), initializer="zeros", trainable=False)
        self.offset = self.add_weight(shape=(step_count,), initializer="zeros", trainable=False)

    def adapt(self, features: np.ndarray, peaks: Sequence[np.ndarray] = (), min_width: float = 0.0) -> None:
        """Position the steps from `features` [rows, features] and from the first feature's values in each peak."""
        samples = [(index, column, self.levels) for index, column in enumerate(features.T)]
        slopes = []
        offsets = []
        for feature_index, values, levels in samples + [(0, peak, PEAK_LEVELS) for peak in peaks]:
            values = values.astype("float64") if len(values) else np.zeros(1)
            edges = np.quantile(values, levels)
            # The quantiles of a flag or a constant coincide.
            widths = np.where(np.diff(edges) > 1e-4 * np.abs(edges[1:]), np.diff(edges), max(values.std(), 1e-3))
            widths = np.maximum(widths, min_width)
            slopes.append(np.outer(np.eye(features.shape[1])[feature_index], 1 / widths))
            offsets.append(-(edges[1:] + edges[:-1]) / 2 / widths)
        self.set_weights([np.hstack(slopes), np.hstack(offsets)])

    def call(self, features: Array) -> Array:
        return ops.tanh(ops.matmul(features, self.slope) + self.offset)
