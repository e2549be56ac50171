"""Dictionaries of arrays with one row for each event."""

from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np

type Array = Any  # a NumPy array, or a tensor of any Keras backend
type ArrayDict = dict[str, np.ndarray]


def count_rows(arrays: Mapping[Any, Sized]) -> int:
    return len(next(iter(arrays.values())))


def take_rows[Key](arrays: Mapping[Key, np.ndarray], rows: np.ndarray | slice) -> dict[Key, np.ndarray]:
    return {name: values[rows] for name, values in arrays.items()}


def map_batches(function: Callable[[ArrayDict], ArrayDict], arrays: ArrayDict, batch_size: int) -> ArrayDict:
    """Call `function` on at most `batch_size` rows of `arrays` at a time, and concatenate its outputs.

    Small batches stay in the CPU cache. `arrays` must have at least one row.
    """
    starts = range(0, count_rows(arrays), batch_size)
    outputs = [function(take_rows(arrays, slice(start, start + batch_size))) for start in starts]
    return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}
