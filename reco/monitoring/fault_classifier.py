"""The network that classifies a sample's faults."""

import math
from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array
from reco.layers.spec_model import Inputs
from reco.monitoring.patches import CELLS_PER_SIDE, shift_randomly
from reco.monitoring.resnet import ResNet
from reco.monitoring.spec import BACKBONES, MonitorSpec

FINAL_SIDE = 8  # of the last feature map, unless that needs more than `MAX_STAGES`
MAX_STAGES = 4
EMBEDDING_WIDTH = 32


class FaultClassifier(keras.layers.Layer):
    """Samples → their embeddings [samples, any] and log odds [samples, 1 + faults], with the normal class first.

    The log odds are independent, since a sample can have several faults.
    """

    def __init__(self, spec: MonitorSpec, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.seeds = keras.random.SeedGenerator()
        width, block_count = BACKBONES[spec.backbone]
        stride = spec.patch // CELLS_PER_SIDE
        stage_count = min(MAX_STAGES, 1 + max(1, math.ceil(math.log2(max(spec.image[:2]) / stride / FINAL_SIDE))))
        self.resnet = ResNet(stride, [width * min(stage + 2, 4) // 2 for stage in range(stage_count)], block_count)
        self.dropout = keras.layers.Dropout(0.2)
        self.embed = keras.layers.Dense(EMBEDDING_WIDTH, "silu")
        self.last = keras.layers.Dense(1 + len(spec.faults))

    def call(self, samples: Array, training: bool = False) -> tuple[Array, Array]:
        maps = self.resnet(samples)[-1]
        features = ops.concatenate([ops.mean(maps, axis=(1, 2)), ops.max(maps, axis=(1, 2))], axis=1)
        embedding = self.embed(self.dropout(features, training=training))
        return embedding, self.last(embedding)

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        samples = ops.cast(batch["image"], "float32")
        samples = shift_randomly(samples, self.spec, self.seeds, mirror=True) if training else samples
        logits = self(samples, training=training)[1]
        labels = ops.concatenate([1 - ops.max(batch["labels"], axis=1, keepdims=True), batch["labels"]], axis=1)
        return ops.sum(ops.binary_crossentropy(labels, logits, from_logits=True), axis=1)
