"""Half a round of message passing: from pairs to jets."""

from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array
from reco.assignment.tables import IndexTables

MESSAGE_SCALE = 0.25  # keeps a jet's sum over its pairs near the magnitude of one embedding


class JetUpdate(keras.layers.Layer):
    """Update each jet [jets, events, width] from the sum of its pairs [pairs, events, any], which are 0 if padded."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden = keras.layers.Dense(width, activation="silu")
        self.change = keras.layers.Dense(width, use_bias=False)

    def call(self, jets: Array, pairs: Array, tables: IndexTables) -> Array:
        messages = tables.sum_to_jets(pairs, MESSAGE_SCALE)
        return jets + self.change(self.hidden(ops.concatenate([jets, messages], axis=-1)))
