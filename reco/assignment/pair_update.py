"""Half a round of message passing: from jets to pairs."""

from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array
from reco.assignment.tables import IndexTables


class PairUpdate(keras.layers.Layer):
    """Update each pair [pairs, events, any] from the sum of its two jets [jets, events, any]."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_jets = keras.layers.Dense(width)
        self.from_pair = keras.layers.Dense(width, use_bias=False)

    def call(self, jets: Array, pairs: Array, tables: IndexTables) -> Array:
        return ops.silu(self.from_pair(pairs) + tables.sum_within_sets(self.from_jets(jets), 1, 2))
