"""An ensemble of dense networks that are trained in one model."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.dense_stack import DenseStack
from reco.layers.spec_model import Inputs

BASIS_CENTRES = np.linspace(-2.5, 2.5, 20, dtype="float32")
BASIS_WIDTH = 0.3


@keras.saving.register_keras_serializable(package="jetwright")
class DenseEnsemble(keras.Model):
    """Unit Gaussians [events, inputs] → each member's log odds [events, members].

    Each input is expanded in narrow radial basis functions. Without them, a network misses a small, narrow excess.
    """

    def __init__(self, members: int, layers: Sequence[int] = (32, 32), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.widths = tuple(layers)
        self.networks = [DenseStack(layers, 1) for _ in range(members)]

    def call(self, inputs: Array) -> Array:
        pulls = (ops.expand_dims(ops.clip(inputs, -2.5, 2.5), -1) - BASIS_CENTRES) / BASIS_WIDTH
        features = ops.reshape(2 * ops.exp(-ops.square(pulls)), (-1, inputs.shape[1] * len(BASIS_CENTRES)))
        return ops.concatenate([network(features) for network in self.networks], axis=1)

    def combine_members(self, member_scores: Array) -> Array:
        return ops.mean(member_scores, axis=1)

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        """Return the members' mean binary cross-entropy, where `labels` is 1 for data."""
        logits = self(batch["values"])
        labels = ops.tile(ops.expand_dims(batch["labels"], 1), (1, len(self.networks)))
        return ops.mean(ops.binary_crossentropy(labels, logits, from_logits=True), axis=1)

    def get_config(self) -> dict[str, Any]:
        return {"members": len(self.networks), "layers": self.widths}
