"""The convolutional network of the style encoder and of the discriminator."""

import math
from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array

MAX_FINAL_CELLS = 25


class ImageReader(keras.layers.Layer):
    """Images [images, height, width, channels] → [images, units]."""

    def __init__(self, shape: tuple[int, ...], width: int, units: int, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        depth = max(1, math.ceil(math.log(math.prod(shape[:2]) / MAX_FINAL_CELLS, 4)))
        widths = [min(width * (level + 1), 64) for level in range(depth)]
        self.convolutions = [keras.layers.Conv2D(filters, 4, 2, "same", activation="leaky_relu") for filters in widths]
        self.dropout = keras.layers.Dropout(dropout)
        self.hidden = keras.layers.Dense(64, activation="leaky_relu")
        self.last = keras.layers.Dense(units)

    def call(self, maps: Array, training: bool = False) -> Array:
        for convolution in self.convolutions:
            maps = convolution(maps)
        maps = self.dropout(maps, training=training)
        return self.last(self.hidden(ops.reshape(maps, (-1, math.prod(maps.shape[1:])))))
