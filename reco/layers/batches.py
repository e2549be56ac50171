"""Calling a layer on a NumPy array in batches that fit the CPU cache."""

from collections.abc import Callable

import numpy as np
from keras import ops

from jetwright.arrays import Array


def map_tensor_batches(function: Callable[[Array], Array], rows: np.ndarray, max_values: int = 1 << 17) -> np.ndarray:
    step = max(1, max_values // rows[0].size)
    batches = (ops.convert_to_tensor(rows[start : start + step], "float32") for start in range(0, len(rows), step))
    return np.concatenate([ops.convert_to_numpy(function(batch)) for batch in batches])
