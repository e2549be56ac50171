"""The generator's network."""

import math
from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array

MAX_COARSEST_SIDE = 6  # in cells
PIXEL_WIDTH = 12


class StyledUNet(keras.layers.Layer):
    """Images [images, height, width, channels] and styles [images, style] → a residual for each pixel.

    The style scales and shifts the feature maps of the upsampling path.
    """

    def __init__(self, shape: tuple[int, ...], width: int = 24, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grids = [tuple(shape[:2])]
        while len(self.grids) < 2 or max(self.grids[-1]) > MAX_COARSEST_SIDE:
            self.grids.append(tuple(math.ceil(size / 2) for size in self.grids[-1]))
        self.widths = [PIXEL_WIDTH, *(min(width * level, 64) for level in range(1, len(self.grids)))]
        self.down = [keras.layers.Conv2D(channels, 4, 2, "same") for channels in self.widths[1:]]
        # A detector image is not translation invariant.
        self.position_bias = self.add_weight(shape=(*self.grids[1], self.widths[1]), initializer="zeros")
        self.styles = [keras.layers.Dense(2 * channels) for channels in self.widths]
        self.mix = [keras.layers.Conv2D(channels, 3, padding="same") for channels in self.widths[1:]]
        self.up = [keras.layers.Dense(4 * channels) for channels in self.widths[:-1]]
        self.pixels = keras.layers.Dense(PIXEL_WIDTH)
        self.change = keras.layers.Dense(2 * shape[2], kernel_initializer="zeros")

    def _apply_style(self, maps: Array, style: Array, level: int) -> Array:
        scale, shift = ops.split(ops.reshape(self.styles[level](style), (-1, 1, 1, 2 * self.widths[level])), 2, axis=-1)
        return ops.leaky_relu(maps * (1 + scale) + shift)

    def _upsample_maps(self, maps: Array, level: int) -> Array:
        """Expand each cell of `level + 1` to four cells of `level`, and crop the "same" padding of the downsampling."""
        rows, columns = self.grids[level + 1]
        height, width = self.grids[level]
        cells = ops.transpose(ops.reshape(self.up[level](maps), (-1, columns, 2, 2 * self.widths[level])), (0, 2, 1, 3))
        return ops.reshape(cells, (-1, 2 * rows, 2 * columns, self.widths[level]))[:, :height, :width]

    def call(self, images: Array, style: Array) -> Array:
        skips = [self.pixels(images)]
        maps = images
        for level, down in enumerate(self.down):
            maps = ops.leaky_relu(down(maps) + self.position_bias if level == 0 else down(maps))
            skips.append(maps)
        for level in range(len(self.down), 0, -1):
            maps = self._apply_style(self.mix[level - 1](maps), style, level)
            maps = self._upsample_maps(maps, level - 1) + skips[level - 1]
        # A residual that is proportional to the brightness preserves shapes.
        absolute, relative = ops.split(self.change(self._apply_style(maps, style, 0)), 2, axis=-1)
        return absolute + relative * ops.max(images, axis=3, keepdims=True)
