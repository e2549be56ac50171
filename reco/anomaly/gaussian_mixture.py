"""scikit-learn's Gaussian mixture as a Keras layer."""

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.statistics.threads import limit_blas_threads

MAX_COMPONENTS = 12
POINTS_PER_COMPONENT = 60  # for each dimension


class GaussianMixture(keras.layers.Layer):
    """Points [events, size] → their negative log density [events]."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        size = input_shape[-1]
        self.kernel = self.add_weight(shape=(size, MAX_COMPONENTS * size), initializer="zeros", trainable=False)
        self.bias = self.add_weight(shape=(MAX_COMPONENTS * size,), initializer="zeros", trainable=False)
        self.log_amplitudes = self.add_weight(shape=(MAX_COMPONENTS,), initializer="zeros", trainable=False)

    def adapt(self, points: np.ndarray, seed: int) -> None:
        from sklearn import mixture

        count = np.clip(len(np.unique(points, axis=0)) // (POINTS_PER_COMPONENT * points.shape[1]), 1, MAX_COMPONENTS)
        estimator = mixture.GaussianMixture(int(count), reg_covar=1e-3, tol=2e-3, random_state=seed)
        with limit_blas_threads():
            estimator.fit(points.astype("float64"))
        components = np.arange(MAX_COMPONENTS) % count  # unused slots duplicate a component, and split its weight
        cholesky = estimator.precisions_cholesky_[components]
        self.kernel.assign(np.hstack(cholesky))
        self.bias.assign(-np.einsum("ci,cij->cj", estimator.means_[components], cholesky).ravel())
        weights = (estimator.weights_ / np.bincount(components))[components]
        self.log_amplitudes.assign(np.log(weights) + np.linalg.slogdet(cholesky / np.sqrt(2 * np.pi))[1])

    def call(self, points: Array) -> Array:
        pulls = ops.reshape(ops.matmul(points, self.kernel) + self.bias, (-1, MAX_COMPONENTS, points.shape[-1]))
        log_densities = self.log_amplitudes - ops.sum(ops.square(pulls), axis=2) / 2
        maximum = ops.max(log_densities, axis=1, keepdims=True)
        return -ops.log(ops.sum(ops.exp(log_densities - maximum), axis=1)) - maximum[:, 0]
