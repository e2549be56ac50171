"""The first step of every graph with collection inputs: cleaning and sorting the objects."""

from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.indexing import gather_per_event
from reco.layers.spec_model import Inputs
from reco.physics.kinematics import MAX_PT, get_physical_limits, is_physical
from reco.spec import InputSpec


class HardestObjects(keras.layers.Layer):
    """Sort a collection by pt, retain the hardest objects, and set padding and unphysical objects to zero.

    Accepts [events, objects, fields], with any number of objects. Returns the rows [events, count, fields] and their
    input indices [events, count]. `count` is the batch's largest object count, clipped to `min_count` and `max_count`.
    """

    def __init__(self, min_count: int, max_count: int, fields: list[str], per_gev: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 1 <= min_count <= max_count:
            raise ValueError(f"Expected 1 <= min_count <= max_count. Received: {min_count=}, {max_count=}")
        self.min_count = min_count
        self.max_count = max_count
        self.per_gev = per_gev
        self.limits = get_physical_limits(fields, per_gev)

    def call(self, objects: Array) -> tuple[Array, Array]:
        objects = ops.pad(objects, [(0, 0), (0, self.min_count), (0, 0)])  # so that no axis is empty
        is_valid = is_physical(ops, objects, self.limits)
        objects = ops.clip(ops.where(is_valid, objects, 0.0), -MAX_PT, MAX_PT)
        count = self.max_count
        if self.min_count < self.max_count:
            count = ops.clip(ops.max(ops.sum(ops.cast(is_valid, "int32"), axis=(1, 2))), self.min_count, count)
        order = ops.top_k(self._compute_sort_key(objects), count)[1]
        return gather_per_event(objects, order, *ops.shape(objects)[:2]), order

    def _compute_sort_key(self, objects: Array) -> Array:
        """Return pt in float64, plus multiples of eta and phi below float32's precision that break ties."""
        weights = np.zeros((objects.shape[-1], 1))
        weights[:3, 0] = [1, 3e-8 * self.per_gev, 1.1e-8 * self.per_gev][: len(weights)]
        key = ops.abs(ops.matmul(ops.cast(objects, "float64"), ops.convert_to_tensor(weights, "float64")))
        return ops.squeeze(key, -1)


def build_sorting_layers(spec: InputSpec, min_jets: int) -> dict[str, HardestObjects]:
    """Return a layer for each collection. Only the jets have a variable length."""
    return {
        name: HardestObjects(min_jets if name == "jets" else limit, limit, spec.graph_spec.fields[name], spec.per_gev)
        for name, limit in spec.object_limits.items()
    }


def sort_collections(layers: dict[str, HardestObjects], inputs: Inputs) -> tuple[Inputs, Array]:
    """Return `inputs` with sorted, zero-padded collections, and the input index of each sorted jet."""
    outputs = {name: layer(inputs[name]) for name, layer in layers.items()}
    return inputs | {name: rows for name, (rows, _) in outputs.items()}, outputs["jets"][1]
