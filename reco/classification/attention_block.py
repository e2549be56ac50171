"""One block of the attention encoder."""

from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array
from reco.layers.dense_stack import DenseStack


class AttentionBlock(keras.layers.Layer):
    """Attention in which each pair's embedding both biases the weights and is aggregated with the values.

    Accepts `objects` [events, objects, width], `pairs` [events, objects, objects, any], and an additive mask `padding`
    [events, 1, 1, objects] that is 0 for valid objects and very negative for padding.
    """

    def __init__(self, width: int, head_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head_count = head_count
        self.head_width = width // head_count
        self.project = keras.layers.Dense(3 * width, use_bias=False)
        self.pair_bias = keras.layers.Dense(head_count, use_bias=False)
        self.change = DenseStack([2 * width], width)

    def call(self, objects: Array, pairs: Array, padding: Array) -> Array:
        object_count = ops.shape(objects)[1]
        projected = ops.reshape(self.project(objects), (-1, object_count, 3 * self.head_count, self.head_width))
        queries, keys, values = ops.split(ops.transpose(projected, (0, 2, 1, 3)), 3, axis=1)
        logits = ops.matmul(queries, ops.swapaxes(keys, 2, 3)) / self.head_width**0.5
        weights = ops.softmax(logits + ops.transpose(self.pair_bias(pairs), (0, 3, 1, 2)) + padding)
        messages = [ops.swapaxes(ops.matmul(weights, values), 1, 2), ops.matmul(ops.swapaxes(weights, 1, 2), pairs)]
        shape = (-1, object_count, self.head_count * (self.head_width + pairs.shape[-1]))
        messages = ops.reshape(ops.concatenate(messages, axis=-1), shape)
        return objects + self.change(ops.concatenate([objects, messages], axis=-1))
