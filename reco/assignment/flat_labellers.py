"""ALPACA's single-stage networks."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from jetwright.arrays import Array, ArrayDict
from reco.assignment.labeller import Labeller
from reco.assignment.spec import AssignmentSpec
from reco.layers.flat_network import DEFAULT_COMBINATIONS, DEFAULT_LAYERS, FlatNetwork
from reco.layers.spec_model import Inputs


@keras.saving.register_keras_serializable(package="jetwright")
class DenseLabeller(Labeller):
    def __init__(
        self,
        spec: AssignmentSpec,
        layers: Sequence[int] = DEFAULT_LAYERS,
        combinations: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"layers": tuple(layers), "combinations": combinations}
        self.body = FlatNetwork(spec, self.score_count, layers, combinations)

    def adapt(self, inputs: ArrayDict, truth: np.ndarray, weights: np.ndarray) -> None:
        self.body.adapt(inputs)

    def logits(self, inputs: Inputs, training: bool) -> Array:
        return self.body(inputs)


@keras.saving.register_keras_serializable(package="jetwright")
class CoLaLoLaLabeller(DenseLabeller):
    def __init__(self, spec: AssignmentSpec, combinations: int = DEFAULT_COMBINATIONS, **kwargs: Any) -> None:
        super().__init__(spec, combinations=combinations, **kwargs)
