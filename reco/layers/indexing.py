"""Sums and gathers, written in the forms that export to the fastest graphs."""

import functools
import operator
from collections.abc import Iterable

from keras import ops

from jetwright.arrays import Array


def add_terms(terms: Iterable[Array]) -> Array:
    """ONNX Runtime computes chained additions several times faster than a sum over a short first axis."""
    return functools.reduce(operator.add, terms)


def gather_per_event(values: Array, indices: Array, event_count: Array, length: Array | None = None) -> Array:
    """Gather each event's entries of `values` at its `indices` [events, any].

    `values` is [events, length, ...] or, if `length` is None, [any, events].
    `take_along_axis` is equivalent, but exports to five times as many nodes.
    """
    event_indices = ops.expand_dims(ops.arange(event_count, dtype="int32"), 1)
    flat_indices = indices * event_count + event_indices if length is None else event_indices * length + indices
    return ops.take(ops.reshape(values, (-1, *values.shape[2:])), flat_indices, axis=0)
