"""An invertible scaling of pixels to the unit interval."""

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.pixel_scaling import estimate_pixel_scale


class UnitScaling(keras.layers.Layer):
    """For each channel of [images, height, width, channels]: asinh((x - median) / width), rescaled.

    The minimum and maximum of the training images map to 0 and 1. A non-finite pixel counts as the median.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.centre = self.add_weight(shape=input_shape[-1:], initializer="zeros", trainable=False)
        self.width = self.add_weight(shape=input_shape[-1:], initializer="ones", trainable=False)
        self.low = self.add_weight(shape=input_shape[-1:], initializer="zeros", trainable=False)
        self.span = self.add_weight(shape=input_shape[-1:], initializer="ones", trainable=False)

    def adapt(self, images: np.ndarray) -> None:
        centre, width = estimate_pixel_scale(images)
        finite = np.where(np.isfinite(images), images, centre.astype("float32"))
        low, high = np.arcsinh(([finite.min(axis=(0, 1, 2)), finite.max(axis=(0, 1, 2))] - centre) / width)
        self.set_weights([centre, width, low, np.maximum(high - low, 1e-6)])

    def call(self, images: Array) -> Array:
        shifted = ops.where(ops.isfinite(images), images - self.centre, 0.0) / self.width
        return ops.clip((ops.arcsinh(ops.clip(shifted, -1e18, 1e18)) - self.low) / self.span, 0.0, 1.0)

    def invert_scaling(self, scaled: Array) -> Array:
        return ops.sinh(scaled * self.span + self.low) * self.width + self.centre
