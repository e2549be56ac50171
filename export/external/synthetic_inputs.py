"""Synthetic inputs for the parity check: several batch sizes, axis lengths and distributions."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from export.external.scaler import AffineScaler
from export.graph.interface import Port
from jetwright.arrays import ArrayDict

MAX_VALUES = 2_000_000  # in one input of one batch
# Batch size, the length of each dynamic axis, and the distribution.
BATCH_CONFIGURATIONS = (
    (16, 9, "normal"),
    (1, 32, "positive"),
    (3, 1, "normal"),
    (7, 37, "padded"),
    (2, 64, "wide"),
    (5, 6, "integer"),
    (64, 4, "positive"),
    (4, 12, "uneven"),
    (2, 0, "normal"),
)


def generate_batches(
    inputs: Sequence[Port], scalers: Mapping[str, AffineScaler], category_count: int
) -> Iterator[ArrayDict]:
    """Integer inputs are below `category_count`. The caller discards the batches that the model rejects."""
    rng = np.random.default_rng(0)
    for batch_size, length, distribution in BATCH_CONFIGURATIONS:
        lengths = itertools.count(length + 1) if distribution == "uneven" else itertools.repeat(length)
        row_shapes = [[next(lengths) if size is None else size for size in port.shape[1:]] for port in inputs]
        batch_size = max(1, min(batch_size, MAX_VALUES // max(1, *map(math.prod, row_shapes))))
        batch = {}
        for port, row_shape in zip(inputs, row_shapes, strict=True):
            shape = (port.shape[0] or batch_size, *row_shape)
            values = _generate_values(rng, shape, np.dtype(port.dtype).kind, distribution, category_count)
            if scaler := scalers.get(port.name):
                values = scaler.mean + scaler.width * values
            batch[port.name] = values.astype(port.dtype)
        yield batch


def _generate_values(
    rng: np.random.Generator, shape: tuple[int, ...], dtype_kind: str, distribution: str, category_count: int
) -> np.ndarray:
    values: np.ndarray
    if dtype_kind == "b":
        values = rng.random(shape) < 0.7
    elif dtype_kind in "iu" or distribution == "integer":
        values = rng.integers(0, 2 if distribution == "positive" else category_count, shape)
    elif distribution == "positive":
        values = rng.uniform(0.05, 0.95, shape)
    else:
        values = rng.normal(0, 5 if distribution == "wide" else 1, shape)
    if distribution == "padded" and len(shape) > 1:  # the end of each row is zero, as for masked objects
        is_valid = np.arange(shape[1]) <= rng.integers(0, shape[1], (shape[0], 1))
        values = np.where(is_valid.reshape(*is_valid.shape, *[1] * (len(shape) - 2)), values, 0)
    return values
