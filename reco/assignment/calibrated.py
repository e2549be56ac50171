"""Networks that train on complete events only, and compute their probability by logistic regression."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.assignment.network import Answer, AssignmentNetwork
from reco.assignment.spec import AssignmentSpec
from reco.layers.augmentation import reflect_angles, smear_kinematics
from reco.layers.spec_model import Inputs
from reco.statistics.assignment import is_correctly_assigned
from reco.statistics.weighted import fit_logistic

MAX_FEATURE = 30.0


class CalibratedNetwork(AssignmentNetwork):
    calibration_feature_count: ClassVar[int]

    def __init__(self, spec: AssignmentSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        feature_count = self.calibration_feature_count + 1  # with the log jet count
        self.offset = self.add_weight(shape=(1,), initializer="zeros", trainable=False)
        self.slopes = self.add_weight(shape=(feature_count, 1), initializer="zeros", trainable=False)
        self.seeds = keras.random.SeedGenerator()

    def assign_jets(self, inputs: Inputs) -> tuple[Array, list[Array], dict[str, Array]]:
        """Return each product's jet, `calibration_feature_count` confidence features [events], and extra outputs."""
        raise NotImplementedError

    def _run_network(self, inputs: Inputs) -> tuple[Array, Array, Array, dict[str, Array]]:
        jets, features, outputs = self.assign_jets(inputs)
        jet_count = count_jets(inputs)
        features = ops.clip(ops.stack([*features, ops.log(jet_count + 1)], axis=1), -MAX_FEATURE, MAX_FEATURE)
        return jet_count >= len(self.spec.topology.products), jets, features, outputs

    def call(self, inputs: Inputs) -> Answer:
        enough_jets, jets, features, outputs = self._run_network(inputs)
        probability = ops.clip(ops.sigmoid(ops.matmul(features, self.slopes) + self.offset)[:, 0], 0.0, 1.0)
        return Answer(enough_jets, jets, {"probability": ops.where(enough_jets, probability, 0.0)} | outputs)

    def calibrate(self, validation_loss: Callable[[], float], batches: Iterable[Inputs]) -> None:
        results = []
        for batch in batches:
            tensors = {name: ops.convert_to_tensor(batch[name]) for name in self.spec.get_input_shapes()}
            jets, features = map(ops.convert_to_numpy, self._run_network(tensors)[1:3])
            results.append((features, is_correctly_assigned(self.spec.topology, jets, batch["truth"]), batch["weight"]))
        features, is_correct, weights = map(np.concatenate, zip(*results, strict=True))
        mean = features.mean(axis=0, dtype="float64")
        std = features.std(axis=0, dtype="float64") + 1e-2
        offset, *slopes = fit_logistic((features - mean) / std, is_correct, weights, ridge=0.1 / len(is_correct))
        self.slopes.assign((slopes / std)[:, None])
        self.offset.assign([offset - mean @ (slopes / std)])

    def augment_batch(self, batch: Inputs) -> Inputs:
        batch = batch | smear_kinematics(batch, self.spec.fields, self.seeds)
        return batch | reflect_angles(batch, self.spec.fields, self.seeds, "eta", "phi")


def count_jets(inputs: Inputs) -> Array:
    return ops.sum(ops.sign(inputs["jets"][..., 0]), axis=1)
