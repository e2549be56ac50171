"""Self-supervised pretraining of the detector's ResNet on normal samples."""

import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.dense_stack import DenseStack
from reco.layers.spec_model import Inputs
from reco.monitoring.patches import CELLS_PER_SIDE, extract_patches, pool_features, shift_randomly
from reco.monitoring.resnet import ResNet
from reco.monitoring.spec import MonitorSpec

DIRECTIONS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
POSITION_LOSS_WEIGHT = 0.2


class Pretraining(keras.layers.Layer):
    """For every pair of neighbouring patches, predict their relative position and reconstruct both."""

    def __init__(self, spec: MonitorSpec, resnet: ResNet, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.resnet = resnet
        self.seeds = keras.random.SeedGenerator()
        self.cell_size = 2 * spec.patch // CELLS_PER_SIDE  # in pixels, for the last feature map
        self.decoder = keras.layers.Dense(self.cell_size**2 * spec.image[2], kernel_initializer="zeros")
        self.position = DenseStack([64], len(DIRECTIONS))
        indices = {position: index for index, position in enumerate(np.ndindex(spec.grid))}
        pairs = [
            (index, indices[neighbour], direction)
            for (row, column), index in indices.items()
            for direction, (row_step, column_step) in enumerate(DIRECTIONS)
            if (neighbour := (row + row_step, column + column_step)) in indices
        ]
        self.pairs = np.array(pairs, "int32").reshape(-1, 3).T
        self.event_losses({"image": ops.zeros((1, *spec.image))})

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        samples = ops.cast(batch["image"], "float32")
        samples = shift_randomly(samples, self.spec, self.seeds, mirror=False) if training else samples
        patches = extract_patches(samples, self.spec)
        maps = self.resnet(patches)
        sample_count = ops.shape(samples)[0]
        cells = ops.reshape(patches, (-1, self.cell_size, CELLS_PER_SIDE // 2, self.cell_size * self.spec.image[2]))
        targets = ops.reshape(ops.transpose(cells, (0, 2, 1, 3)), (sample_count, -1))
        losses = ops.mean((ops.reshape(self.decoder(maps[-1]), (sample_count, -1)) - targets) ** 2, axis=1)
        if not self.pairs.size:  # a sample of one patch
            return losses
        features = pool_features(maps)
        features = ops.reshape(features, (sample_count, -1, features.shape[1]))
        logits = self.position(ops.concatenate([ops.take(features, rows, axis=1) for rows in self.pairs[:2]], axis=2))
        labels = np.eye(len(DIRECTIONS), dtype="float32")[self.pairs[2]]
        return losses - POSITION_LOSS_WEIGHT * ops.mean(ops.sum(labels * ops.log_softmax(logits), axis=2), axis=1)
