"""The Fourier power of a map, relative to that of normal maps."""

import math

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.batches import map_tensor_batches

MAX_FREQUENCIES = 128
MIN_POWER = 1e-6


def _build_fourier_basis(length: int) -> np.ndarray:
    """Return [length, cosines + sines]. Up to 256 pixels, the frequencies range from 0 to the Nyquist frequency."""
    count = min(length, MAX_FREQUENCIES)
    frequencies = np.arange(count + 1 if length > 1 else 1) * min(0.5 / count, 1 / length)
    phases = 2 * np.pi * np.outer(np.arange(length), frequencies)
    return np.asarray(np.c_[np.cos(phases), np.sin(phases)] / np.sqrt(length), "float32")


def average_in_bands(power: Array) -> Array:
    """Average the output of a `Periodogram` over zero, low and high frequencies along each axis [samples, bands]."""

    def build_weights(count: int) -> np.ndarray:
        bands = np.digitize(np.arange(count), [1, 1 + count // 8])
        is_member = bands[:, None] == np.unique(bands)
        return np.asarray(is_member / is_member.sum(axis=0), "float32")

    row_weights, column_weights = map(build_weights, power.shape[2:])
    means = ops.matmul(row_weights.T, ops.matmul(power, column_weights))
    return ops.reshape(means, (-1, math.prod(means.shape[1:])))


class Periodogram(keras.layers.Layer):
    """[samples, channels, rows, columns] → the relative power [samples, channels, row and column frequencies].

    The transform is two matrix products, which every ONNX opset supports.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.row_basis = _build_fourier_basis(input_shape[2]).T
        self.column_basis = _build_fourier_basis(input_shape[3])
        shape = (input_shape[1], len(self.row_basis) // 2, self.column_basis.shape[1] // 2)
        self.factor = self.add_weight(shape=shape, initializer="ones", trainable=False)

    def _compute_power(self, maps: Array) -> Array:
        squares = ops.square(ops.matmul(self.row_basis, ops.matmul(maps, self.column_basis)))
        for axis in (2, 3):
            cosine_terms, sine_terms = ops.split(squares, 2, axis=axis)
            squares = cosine_terms + sine_terms
        return squares

    def adapt(self, maps: np.ndarray) -> None:
        power = map_tensor_batches(self._compute_power, maps).mean(axis=0, dtype="float64")
        min_power = np.median(power, axis=(1, 2), keepdims=True) / 2 + MIN_POWER
        self.set_weights([1 / np.maximum(power, min_power)])

    def call(self, maps: Array) -> Array:
        return self._compute_power(maps) * self.factor
