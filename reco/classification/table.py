"""The classifier for tables."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array, ArrayDict
from reco.classification.classifier import Classifier
from reco.classification.spec import ClassifierSpec
from reco.layers.column_scaling import MAX_ADAPT_ROWS, ColumnScaling
from reco.layers.dense_stack import DenseStack
from reco.layers.soft_bins import SoftBins
from reco.layers.spec_model import Inputs

MAX_TOTAL_STEPS = 160
MAX_STEPS_PER_COLUMN = 12


@keras.saving.register_keras_serializable(package="jetwright")
class TableClassifier(Classifier):
    """A dense network on the scaled columns and, if there are few, on soft bins that resolve peaks in each."""

    max_batch_size = 2048

    def __init__(self, spec: ClassifierSpec, layers: Sequence[int] = (128, 128, 64), **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"layers": tuple(layers)}
        step_count = min(MAX_STEPS_PER_COLUMN, MAX_TOTAL_STEPS // len(spec.features))
        self.scale = ColumnScaling()
        self.bins = SoftBins(steps=step_count) if step_count > 1 else None
        self.dense = DenseStack(layers, len(spec.classes))

    def adapt(self, inputs: ArrayDict) -> None:
        self.scale.adapt(inputs["features"])
        if self.bins:
            self.bins.adapt(ops.convert_to_numpy(self.scale(inputs["features"][:MAX_ADAPT_ROWS])))

    def logits(self, inputs: Inputs, training: bool) -> Array:
        scaled = self.scale(inputs["features"])
        return self.dense(ops.concatenate([scaled, self.bins(scaled)], axis=-1) if self.bins else scaled)
