"""The combination layer of Butter, Kasieczka, Plehn and Russell (arXiv:1707.08966)."""

import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array

# The optimiser's step size is similar in every layer. Unscaled, its updates would soon erase the initial sums.
UPDATE_SCALE = 0.1


class CoLa(keras.layers.Layer):
    """Append trainable linear combinations: four-vectors [events, 4, objects] → [events, 4, objects + combinations].

    They are initialised to the sums of two and of three objects, ordered by their highest object index.
    """

    def __init__(self, combinations: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.combinations = combinations

    def build(self, input_shape: tuple[int, ...]) -> None:
        object_sets = (
            (*others, last)
            for last in range(input_shape[-1])
            for size in (1, 2)
            for others in itertools.combinations(range(last), size)
        )
        sums = np.zeros((input_shape[-1], self.combinations), "float32")
        for column, members in enumerate(itertools.islice(object_sets, self.combinations)):
            sums[members, column] = 1
        # The remaining columns get deterministic pseudo-random coefficients.
        mixtures = (np.sqrt(np.arange(sums.size)) * 7 % 1).reshape(sums.shape).astype("float32")
        self.base_kernel = np.where(sums.any(axis=0), sums, mixtures)
        self.change = self.add_weight(shape=sums.shape, initializer="zeros")

    def call(self, vectors: Array) -> Array:
        return ops.concatenate([vectors, ops.matmul(vectors, UPDATE_SCALE * self.change + self.base_kernel)], axis=-1)
