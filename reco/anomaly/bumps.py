"""The default classifier of weak supervision."""

import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.statistics.bump_fit import Bump


def _compute_log_mean_exp(values: Array) -> Array:
    """Reduce the last axis of finite `values`."""
    maximum = ops.max(values, axis=-1, keepdims=True)
    return ops.log(ops.mean(ops.exp(values - maximum), axis=-1)) + maximum[..., 0]


@keras.saving.register_keras_serializable(package="jetwright")
class Bumps(keras.layers.Layer):
    """[events, inputs] → each member's log excess over the background [events, members].

    A member is the sum of `bump_count` bumps. A bump's logarithm is linear in the inputs, their squares, and the
    product of each pair of inputs in `pairs`.
    """

    def __init__(
        self, inputs: int, members: int, bump_count: int = 1, pairs: Sequence[Sequence[int]] = (), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.member_count = members
        self.bump_count = bump_count
        self.pairs = np.array(pairs, "int32")
        shape = (2 * inputs + len(pairs), members * bump_count)
        self.kernel = self.add_weight(shape=shape, initializer="zeros", trainable=False)
        self.bias = self.add_weight(shape=shape[1:], initializer="zeros", trainable=False)

    @classmethod
    def from_bumps(cls, members: Sequence[Sequence[Bump]]) -> Self:
        """Each of `members` must have the same number of bumps."""
        bumps = [bump for member in members for bump in member]
        linear = np.array([bump.linear for bump in bumps])
        curvatures = np.array([bump.curvature for bump in bumps])
        pairs = np.argwhere(np.triu(curvatures.any(axis=0), 1))
        layer = cls(linear.shape[1], len(members), len(members[0]), pairs.tolist())
        layer.kernel.assign(np.c_[linear, -curvatures.diagonal(axis1=1, axis2=2) / 2, -curvatures[:, *pairs.T]].T)
        layer.bias.assign([bump.offset for bump in bumps])
        return layer

    def call(self, inputs: Array) -> Array:
        monomials = [inputs, ops.square(inputs)]
        if len(self.pairs):
            monomials.append(ops.take(inputs, self.pairs[:, 0], axis=1) * ops.take(inputs, self.pairs[:, 1], axis=1))
        log_excesses = ops.matmul(ops.concatenate(monomials, axis=1), self.kernel) + self.bias
        if self.bump_count == 1:
            return log_excesses
        log_excesses = ops.reshape(log_excesses, (-1, self.member_count, self.bump_count))
        return _compute_log_mean_exp(log_excesses) + math.log(self.bump_count)

    def combine_members(self, member_scores: Array) -> Array:
        """Average the excesses, not their logarithms, so that a bump that only some members find is retained."""
        return _compute_log_mean_exp(member_scores)
