"""The default classifier for events."""

from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array, ArrayDict
from reco.classification.attention_block import AttentionBlock
from reco.classification.classifier import Classifier
from reco.classification.spec import ClassifierSpec
from reco.layers import features
from reco.layers.column_scaling import ColumnScaling
from reco.layers.dense_stack import DenseStack
from reco.layers.indexing import add_terms
from reco.layers.soft_bins import SoftBins
from reco.layers.spec_model import Inputs, take_tensors

MAX_ADAPT_PAIRS = 500_000
MIN_WIDTH = 0.1  # some features, such as the mass of a single lepton, consist of rounding error only
POOLING_SCALE = 0.2  # keeps the sum over an event's objects near the magnitude of one embedding


@keras.saving.register_keras_serializable(package="jetwright")
class AttentionClassifier(Classifier):
    """An attention encoder over all of an event's objects, with kinematic features of each pair and of the event."""

    def __init__(
        self, spec: ClassifierSpec, width: int = 32, depth: int = 2, heads: int = 4, pair_width: int = 16, **kwargs: Any
    ) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"width": width, "depth": depth, "heads": heads, "pair_width": pair_width}
        self.bins = {f"objects_{name}": SoftBins() for name in spec.fields}
        self.bins |= {"pairs": SoftBins(steps=6), "event": SoftBins(steps=6)}
        self.scale_scalars = ColumnScaling() if spec.scalars else None
        self.embed_objects = {name: keras.layers.Dense(width, activation="silu") for name in spec.fields}
        self.embed_pairs = keras.layers.Dense(pair_width, activation="silu")
        self.embed_event = keras.layers.Dense(width, activation="silu")
        self.blocks = [AttentionBlock(width, heads) for _ in range(depth)]
        self.head = DenseStack([2 * width], len(spec.classes))

    @property
    def min_jets(self) -> int:
        return min(2, self.spec.max_jets)  # Keras warns about a softmax over one object

    def training_cost(self, jets: int) -> float:
        object_count = jets + sum(self.spec.context.values())
        return object_count * (object_count + 12)

    def _compute_features(self, inputs: Inputs) -> tuple[dict[str, tuple[Array, Array]], Array, Array]:
        """Return the object and pair features with their masks, the event features, and the mask of all objects.

        All but the event features have the layout [objects, ..., events, features].
        """
        per_gev = self.spec.per_gev
        collections = {
            name: features.compute_kinematics(inputs[name], names) for name, names in self.spec.fields.items()
        }
        groups = {}
        for name, objects in collections.items():
            values = [features.compute_object_features(objects, per_gev), objects.geometry[..., 4:5]]
            groups[f"objects_{name}"] = (ops.concatenate(values, axis=-1), objects.mask)
        geometry = ops.concatenate([objects.geometry for objects in collections.values()], axis=0)
        mask = ops.concatenate([objects.mask for objects in collections.values()], axis=0)
        pairs = features.compute_pair_features(ops.expand_dims(geometry, 1), geometry, per_gev)
        groups["pairs"] = (pairs, ops.expand_dims(mask, 1) * mask)
        sums = [ops.sum(objects.momentum * objects.mask, axis=0) for objects in collections.values()]
        event = [features.compute_set_features([*sums, add_terms(sums)] if len(sums) > 1 else sums, per_gev)]
        event.append(ops.log(ops.sum(inputs["jets"][..., :1], axis=1) / per_gev + 1))
        event.append(ops.sum(collections["jets"].mask, axis=0))
        event += [self.scale_scalars(inputs["scalars"])] if self.scale_scalars else []
        return groups, ops.concatenate(event, axis=-1), mask

    def adapt(self, inputs: ArrayDict) -> None:
        if self.scale_scalars:
            self.scale_scalars.adapt(inputs["scalars"])
        event_count = MAX_ADAPT_PAIRS // sum(self.spec.object_limits.values()) ** 2
        groups, event, _ = self._compute_features(take_tensors(inputs, event_count))
        for name, (values, mask) in groups.items():
            self.bins[name].adapt(features.drop_padding(values, mask))
        self.bins["event"].adapt(ops.convert_to_numpy(event), min_width=MIN_WIDTH)

    def logits(self, inputs: Inputs, training: bool) -> Array:
        groups, event, mask = self._compute_features(inputs)
        binned = {name: self.bins[name](values) for name, (values, _) in groups.items()}
        event = self.embed_event(self.bins["event"](event))
        objects = [embed(binned[f"objects_{name}"]) for name, embed in self.embed_objects.items()]
        objects = ops.swapaxes(ops.concatenate(objects, axis=0) + event, 0, 1)
        pairs = ops.transpose(self.embed_pairs(binned["pairs"]), (2, 0, 1, 3))
        padding = ops.expand_dims(ops.transpose((mask - 1.0) * 1e9, (1, 2, 0)), 1)
        for block in self.blocks:
            objects = block(objects, pairs, padding)
        pooled = ops.sum(objects * ops.swapaxes(mask * POOLING_SCALE, 0, 1), axis=1)
        return self.head(ops.concatenate([pooled, event], axis=-1))
