"""The supervised branch of the detector."""

from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array
from reco.layers.dense_stack import DenseStack
from reco.layers.spec_model import Inputs
from reco.monitoring.patches import build_patch_resnet, extract_patches, pool_features, shift_randomly
from reco.monitoring.spec import MonitorSpec


class FaultHead(keras.layers.Layer):
    """Patches → the log odds of a fault in each [patches]. Its ResNet is initialised from the pretrained one.

    Labels apply to entire samples, so a sample's odds are the mean of its patches' odds.
    """

    def __init__(self, spec: MonitorSpec, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.seeds = keras.random.SeedGenerator()
        self.resnet = build_patch_resnet(spec)
        self.dense = DenseStack([32], 1)

    def call(self, patches: Array) -> Array:
        return self.dense(pool_features(self.resnet(patches)))[:, 0]

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        samples = ops.cast(batch["image"], "float32")
        samples = shift_randomly(samples, self.spec, self.seeds, mirror=True) if training else samples
        patch_count = self.spec.grid[0] * self.spec.grid[1]
        patch_logits = ops.reshape(self(extract_patches(samples, self.spec)), (-1, patch_count))
        logits = ops.logsumexp(patch_logits, axis=1) - ops.log(float(patch_count))
        return ops.binary_crossentropy(ops.max(batch["labels"], axis=1), logits, from_logits=True)
