"""Event classifiers on the concatenated features of all objects."""

from collections.abc import Sequence
from typing import Any

import keras

from jetwright.arrays import Array, ArrayDict
from reco.classification.classifier import Classifier
from reco.classification.spec import ClassifierSpec
from reco.layers.augmentation import reflect_angles
from reco.layers.flat_network import DEFAULT_COMBINATIONS, DEFAULT_LAYERS, FlatNetwork
from reco.layers.spec_model import Inputs


@keras.saving.register_keras_serializable(package="jetwright")
class DenseClassifier(Classifier):
    def __init__(
        self,
        spec: ClassifierSpec,
        layers: Sequence[int] = DEFAULT_LAYERS,
        combinations: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"layers": tuple(layers), "combinations": combinations}
        self.body = FlatNetwork(spec, len(spec.classes), layers, combinations)
        self.seeds = keras.random.SeedGenerator()

    def adapt(self, inputs: ArrayDict) -> None:
        self.body.adapt(inputs)

    def logits(self, inputs: Inputs, training: bool) -> Array:
        return self.body(inputs | reflect_angles(inputs, self.spec.fields, self.seeds, "phi") if training else inputs)


@keras.saving.register_keras_serializable(package="jetwright")
class CoLaLoLaClassifier(DenseClassifier):
    def __init__(self, spec: ClassifierSpec, combinations: int = DEFAULT_COMBINATIONS, **kwargs: Any) -> None:
        super().__init__(spec, combinations=combinations, **kwargs)
