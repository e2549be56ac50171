"""ALPACA's two-stage network."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array, ArrayDict
from reco.assignment.labeller import Labeller
from reco.assignment.spec import AssignmentSpec
from reco.layers.flat_network import DEFAULT_COMBINATIONS, DEFAULT_LAYERS, FlatNetwork
from reco.layers.indexing import gather_per_event
from reco.layers.spec_model import Inputs


@keras.saving.register_keras_serializable(package="jetwright")
class Hydra(Labeller):
    """One CoLa-LoLa network tags the decay jets. A second receives the highest-scoring jets, and arranges them.

    In training the second receives the true jets, since its labels are defined for those only.
    """

    def __init__(
        self,
        spec: AssignmentSpec,
        layers: Sequence[int] = DEFAULT_LAYERS,
        combinations: int = DEFAULT_COMBINATIONS,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"layers": tuple(layers), "combinations": combinations}
        self.tagger = FlatNetwork(spec, spec.max_jets, layers, combinations)
        self.arranger = FlatNetwork(spec, self.score_count - spec.max_jets, layers, combinations)

    def adapt(self, inputs: ArrayDict, truth: np.ndarray, weights: np.ndarray) -> None:
        self.tagger.adapt(inputs)
        self.arranger.adapt(inputs | {"jets": np.take_along_axis(inputs["jets"], np.sort(truth)[..., None], axis=1)})

    def compute_stage_logits(self, inputs: Inputs, training: bool, true_jets: Array | None) -> tuple[Array, Array]:
        from_top = self.tagger(inputs)
        indices = self.select_decay_jets(from_top, inputs) if true_jets is None else true_jets
        jets = gather_per_event(inputs["jets"], indices, ops.shape(from_top)[0], self.spec.max_jets)
        jets = ops.reshape(jets, (-1, len(self.spec.topology.products), len(self.spec.fields["jets"])))
        return from_top, self.arranger(inputs | {"jets": jets})
