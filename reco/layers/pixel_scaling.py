"""Input scaling for sparse and dense images."""

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.column_scaling import MAX_SCALED

MAX_ADAPT_PIXELS = 2_000_000


def estimate_pixel_scale(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's median and width: the median non-zero deviation, a typical hit in a sparse image."""
    pixels = images[: max(8, MAX_ADAPT_PIXELS // images[0].size)].reshape(-1, images.shape[-1])
    centres, widths = np.zeros((2, images.shape[-1]))
    for index, channel in enumerate(pixels.T):
        finite = channel[np.isfinite(channel)].astype("float64")
        centres[index] = np.median(finite) if len(finite) else 0.0
        deviations = np.abs(finite[finite != centres[index]] - centres[index])
        widths[index] = max(np.median(deviations), 1e-30) if len(deviations) else 1.0
    return centres, widths


class PixelScaling(keras.layers.Layer):
    """asinh((x - median) / width) for each channel of [images, rows, columns, channels]. Non-finite pixels map to 0."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.centre = self.add_weight(shape=input_shape[-1:], initializer="zeros", trainable=False)
        self.factor = self.add_weight(shape=input_shape[-1:], initializer="ones", trainable=False)

    def adapt(self, images: np.ndarray) -> None:
        centre, width = estimate_pixel_scale(images)
        self.set_weights([centre, 1 / width])

    def call(self, images: Array) -> Array:
        shifted = ops.where(ops.isfinite(images), images - self.centre, 0.0)
        return ops.arcsinh(ops.clip(shifted * self.factor, -MAX_SCALED, MAX_SCALED))
