"""The standard autoencoder, whose score is its mean squared error."""

import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.anomaly.model import AnomalyModel
from reco.anomaly.spec import AnomalySpec
from reco.layers.column_scaling import MAX_SCALED, ColumnScaling
from reco.layers.dense_stack import DenseStack
from reco.layers.spec_model import Inputs

CHANNEL_COUNT = 5
POOL_SIZE = 3
DEFAULT_LATENT = 2
TABLE_WIDTH = 32


@keras.saving.register_keras_serializable(package="jetwright")
class PlainAutoencoder(AnomalyModel):
    """For images: 3 × 3 convolutions with ELU, one pooling layer, a dense bottleneck, and a symmetric decoder."""

    def __init__(self, spec: AnomalySpec, latent: int | None = None, members: int = 1, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"latent": latent, "members": members}
        if spec.image:
            self.unit = self.add_weight(shape=(), initializer="ones", trainable=False)
        else:
            self.scale = ColumnScaling()
        self.networks = [keras.Sequential(self._build_layers(latent or DEFAULT_LATENT)) for _ in range(members)]

    def _build_layers(self, latent: int) -> list[keras.Layer]:
        if not self.spec.image:
            return [DenseStack([TABLE_WIDTH], size) for size in (latent, len(self.spec.variables))]
        build_convolution = functools.partial(keras.layers.Conv2D, kernel_size=3, padding="same", activation="elu")
        padding = [(0, -side % POOL_SIZE) for side in self.spec.image[:2]]
        rows, columns = (math.ceil(side / POOL_SIZE) for side in self.spec.image[:2])
        return [
            keras.layers.ZeroPadding2D(padding),
            build_convolution(CHANNEL_COUNT),
            keras.layers.MaxPooling2D(POOL_SIZE),
            build_convolution(CHANNEL_COUNT),
            keras.layers.Flatten(),
            keras.layers.Dense(latent),
            keras.layers.Dense(rows * columns * CHANNEL_COUNT, activation="elu"),
            keras.layers.Reshape((rows, columns, CHANNEL_COUNT)),
            build_convolution(CHANNEL_COUNT),
            keras.layers.UpSampling2D(POOL_SIZE),
            build_convolution(self.spec.image[2], activation=None),
            keras.layers.Cropping2D(padding),
        ]

    def adapt(self, values: np.ndarray, seed: int) -> None:
        if self.spec.image:
            self.unit.assign(max(np.nan_to_num(values[:1000], posinf=0, neginf=0).std(dtype="float64"), 1e-30))
        else:
            self.scale.adapt(values)

    def _scale_values(self, values: Array) -> Array:
        if not self.spec.image:
            return self.scale(values)
        return ops.clip(ops.where(ops.isfinite(values), values, 0.0) / self.unit, -MAX_SCALED, MAX_SCALED)

    def score_members(self, values: Array) -> Array:
        scaled = self._scale_values(values)
        axes = tuple(range(1, len(scaled.shape)))
        errors = [ops.mean(ops.square(network(scaled) - scaled), axis=axes) for network in self.networks]
        return ops.stack(errors, axis=1)

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        return self.combine_members(self.score_members(batch["values"]))

    def reconstruct_images(self, values: Array) -> tuple[Array, Array]:
        """Return the first network's input and its reconstruction, as images."""
        scaled = self._scale_values(values)
        shape = (-1, *(self.spec.image or (1, len(self.spec.variables), 1)))
        return ops.reshape(scaled, shape), ops.reshape(self.networks[0](scaled), shape)
