"""scikit-learn's boosted trees as a Keras layer."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.indexing import gather_per_event


@keras.saving.register_keras_serializable(package="jetwright")
class Trees(keras.layers.Layer):
    """Finite [events, inputs] → each member's log odds [events, members]. All trees are traversed level by level."""

    def __init__(self, nodes: int, trees: int, depth: int, members: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.depth = depth
        node_shapes = {"feature": (nodes,), "threshold": (nodes,), "children": (2 * nodes,), "value": (nodes,)}
        shapes = node_shapes | {"root": (trees,), "owner": (trees, members), "bias": (members,)}
        self.tables = {name: self.add_weight(shapes[name], initializer="zeros", trainable=False) for name in shapes}

    @classmethod
    def from_estimators(cls, estimators: Sequence[Any]) -> Self:
        """Convert fitted binary `HistGradientBoostingClassifier`s, whose trees have no public API."""
        trees = [stage[0].nodes for estimator in estimators for stage in estimator._predictors]
        sizes = [len(tree) for tree in trees]
        nodes = np.concatenate(trees)
        roots = np.cumsum(sizes) - sizes
        children = np.c_[nodes["left"], nodes["right"]] + np.repeat(roots, sizes)[:, None]
        # A threshold that is rounded down splits float32 inputs exactly as the float64 threshold does.
        rounded = nodes["num_threshold"].astype("float32")
        thresholds = np.where(rounded > nodes["num_threshold"], np.nextafter(rounded, np.float32(-np.inf)), rounded)
        tables = {
            "feature": nodes["feature_idx"],
            "threshold": thresholds,
            "children": np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children).ravel(),
            "value": nodes["value"],
            "root": roots,
            "owner": np.eye(len(estimators)).repeat([len(estimator._predictors) for estimator in estimators], axis=0),
            "bias": np.array([estimator._baseline_prediction.item() for estimator in estimators]),
        }
        layer = cls(len(nodes), len(trees), max(1, int(nodes["depth"].max())), len(estimators))
        for name, values in tables.items():
            layer.tables[name].assign(values.astype("float32"))
        return layer

    def call(self, inputs: Array) -> Array:
        feature, children, root = (ops.cast(self.tables[name], "int32") for name in ("feature", "children", "root"))
        threshold, value = (ops.convert_to_tensor(self.tables[name]) for name in ("threshold", "value"))
        event_count = ops.shape(inputs)[0]
        node = root + ops.zeros((event_count, 1), "int32")
        for _ in range(self.depth):
            split_values = gather_per_event(inputs, ops.take(feature, node), event_count, inputs.shape[1])
            node = ops.take(children, 2 * node + ops.cast(split_values > ops.take(threshold, node), "int32"))
        return ops.matmul(ops.take(value, node), self.tables["owner"]) + self.tables["bias"]

    def combine_members(self, member_scores: Array) -> Array:
        return ops.mean(member_scores, axis=1)
