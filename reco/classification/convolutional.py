"""The classifier for images."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array, ArrayDict
from reco.classification.classifier import Classifier
from reco.classification.spec import ClassifierSpec
from reco.layers.dense_stack import DenseStack
from reco.layers.pixel_scaling import PixelScaling
from reco.layers.spec_model import Inputs

MAX_FINAL_CELLS = 25


@keras.saving.register_keras_serializable(package="jetwright")
class ImageClassifier(Classifier):
    """Convolutions of stride 2 down to a coarse grid, then dense layers on the flattened grid, to retain positions."""

    def __init__(self, spec: ClassifierSpec, layers: Sequence[int] = (64,), **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"layers": tuple(layers)}
        self.scale = PixelScaling()
        self.convolutions: list[keras.Layer] = []
        grid = np.array(spec.image[:2])
        while grid.prod() > MAX_FINAL_CELLS:
            channel_count = min(12 * (len(self.convolutions) + 1), 48)
            self.convolutions.append(keras.layers.Conv2D(channel_count, 3, 2, "same", activation="silu"))
            grid = (grid + 1) // 2
        self.dropout = keras.layers.Dropout(0.5 if self.convolutions else 0.0)
        self.dense = DenseStack(layers, len(spec.classes))

    def training_cost(self, jets: int) -> float:
        return math.prod(self.spec.image[:2]) / 8

    def adapt(self, inputs: ArrayDict) -> None:
        self.scale.adapt(inputs["image"])

    def logits(self, inputs: Inputs, training: bool) -> Array:
        maps = self.scale(inputs["image"])
        for convolution in self.convolutions:
            maps = convolution(maps)
        return self.dense(self.dropout(ops.reshape(maps, (-1, math.prod(maps.shape[1:]))), training=training))
