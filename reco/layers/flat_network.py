"""A dense network on the concatenated features of an event's objects, in descending order of pt."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array, ArrayDict
from reco.layers import features
from reco.layers.cola import CoLa
from reco.layers.column_scaling import MAX_ADAPT_ROWS, ColumnScaling
from reco.layers.dense_stack import DenseStack
from reco.layers.lola import LoLa
from reco.layers.spec_model import Inputs, take_tensors
from reco.spec import InputSpec

DEFAULT_LAYERS = (256, 128, 128)
DEFAULT_COMBINATIONS = 56  # every pair and triplet of seven jets
MIN_WIDTH = 0.05  # some features, such as a photon's squared mass, consist of rounding error only
MOMENTUM_UNIT = 100.0  # GeV
MAX_MOMENTUM = 200.0  # in `MOMENTUM_UNIT`


class FlatNetwork(keras.layers.Layer):
    """Fixed-length collections and scalars → [events, output_count]. `combinations` adds CoLa and LoLa features."""

    def __init__(
        self, spec: InputSpec, output_count: int, layers: Sequence[int], combinations: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.lorentz: list[keras.Layer] = [CoLa(combinations), LoLa()] if combinations else []
        self.scale = ColumnScaling()
        self.dense = DenseStack(layers, output_count)

    def _compute_features(self, inputs: Inputs) -> Array:
        columns = []
        momenta = []
        for name, rows in features.rotate_to_hardest_jet(inputs, self.spec.fields).items():
            objects = features.compute_kinematics(rows, self.spec.fields[name])
            values = features.compute_object_features(objects, self.spec.per_gev)
            values = ops.concatenate([values, objects.geometry[..., :7] * objects.mask, objects.mask], axis=-1)
            columns.append(ops.reshape(ops.transpose(values, (1, 0, 2)), (-1, rows.shape[1] * values.shape[-1])))
            momenta.append(ops.transpose(objects.momentum, (1, 2, 0)))
        if self.lorentz:
            vectors = ops.concatenate(momenta, axis=-1) / (MOMENTUM_UNIT * self.spec.per_gev)
            cola, lola = self.lorentz
            columns.append(lola(cola(ops.clip(vectors, -MAX_MOMENTUM, MAX_MOMENTUM))))
        return ops.concatenate(columns + ([inputs["scalars"]] if self.spec.scalars else []), axis=-1)

    def adapt(self, inputs: ArrayDict) -> None:
        values = ops.convert_to_numpy(self._compute_features(take_tensors(inputs, MAX_ADAPT_ROWS // 5)))
        is_computed = np.arange(values.shape[1]) < values.shape[1] - len(self.spec.scalars)
        self.scale.adapt(values, MIN_WIDTH * is_computed)

    def call(self, inputs: Inputs) -> Array:
        return self.dense(self.scale(self._compute_features(inputs)))
