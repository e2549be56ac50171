"""A multilayer perceptron."""

from collections.abc import Sequence
from typing import Any

import keras

from jetwright.arrays import Array


class DenseStack(keras.layers.Layer):
    """Hidden SiLU layers of `widths` units, then `output_count` linear units. Acts on the last axis."""

    def __init__(self, widths: Sequence[int], output_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stack = [*(keras.layers.Dense(width, "silu") for width in widths), keras.layers.Dense(output_count)]

    def call(self, values: Array) -> Array:
        for layer in self.stack:
            values = layer(values)
        return values
