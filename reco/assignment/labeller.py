"""ALPACA's approach: label each jet, without enumerating combinations."""

from typing import Any

import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.assignment.calibrated import CalibratedNetwork
from reco.assignment.network import MASKED
from reco.assignment.spec import AssignmentSpec
from reco.layers.indexing import gather_per_event
from reco.layers.spec_model import Inputs
from reco.physics.jet_labels import JetLabels


class Labeller(CalibratedNetwork):
    """Learns the scores of `JetLabels`, and predicts the valid assignment that is most probable under them.

    A subclass creates its layers in `__init__`, and implements `logits`.
    """

    calibration_feature_count = 3
    trains_until_plateau = True
    scores_each_jet = True

    def __init__(self, spec: AssignmentSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.jet_labels = JetLabels(spec.topology)
        self.score_count = spec.max_jets + sum(self.jet_labels.group_sizes.values())

    def logits(self, inputs: Inputs, training: bool) -> Array:
        """Return [events, `score_count`]: `from_top` for each of the `spec.max_jets` sorted jets, then the groups."""
        raise NotImplementedError

    def compute_stage_logits(self, inputs: Inputs, training: bool, true_jets: Array | None) -> tuple[Array, Array]:
        """Return the logits of `from_top` and of the groups. In the loss, the group labels refer to `true_jets`."""
        from_top, groups = ops.split(self.logits(inputs, training), [self.spec.max_jets], axis=1)
        return from_top, groups

    def select_decay_jets(self, from_top: Array, inputs: Inputs) -> Array:
        """Return the indices [events, products] of the valid jets with the highest `from_top`, in ascending order."""
        product_count = len(self.spec.topology.products)
        indices = ops.top_k(ops.where(inputs["jets"][..., 0] > 0, from_top, MASKED), product_count)[1]
        return ops.cast(-ops.top_k(-ops.cast(indices, "float32"), product_count)[0], "int32")

    def assign_jets(self, inputs: Inputs) -> tuple[Array, list[Array], dict[str, Array]]:
        from_top, groups = self.compute_stage_logits(inputs, training=False, true_jets=None)
        decay_jets = self.select_decay_jets(from_top, inputs)
        mask = ops.sign(inputs["jets"][..., 0])
        event_count = ops.shape(mask)[0]
        product_count = len(self.spec.topology.products)
        # Up to a constant, the log likelihood of a set of labels is the sum of the logits of those that are 1.
        totals = ops.matmul(groups, self.jet_labels.codes.T)
        positions = ops.take(self.jet_labels.arrangements.astype("int32"), ops.argmax(totals, axis=1), axis=0)
        best_total = ops.max(totals, axis=1)
        decay_total = ops.sum(gather_per_event(from_top * mask, decay_jets, event_count, self.spec.max_jets), axis=1)
        features = [
            decay_total - ops.sum(ops.softplus(from_top) * mask, axis=1),
            best_total - ops.sum(ops.softplus(groups), axis=1),
            -ops.log(ops.sum(ops.exp(totals - ops.expand_dims(best_total, 1)), axis=1)),
        ]
        sizes = self.jet_labels.group_sizes
        offsets = np.cumsum(list(sizes.values()))[:-1].tolist()
        group_scores = ops.clip(ops.sigmoid(groups), 0.0, 1.0) * mask[:, product_count - 1 : product_count]
        scores = {"from_top": ops.clip(ops.sigmoid(from_top), 0.0, 1.0) * mask}
        scores |= zip(sizes, ops.split(group_scores, offsets, axis=1) if offsets else [group_scores], strict=True)
        return gather_per_event(decay_jets, positions, event_count, product_count), features, scores

    def labels(self, truth: np.ndarray) -> np.ndarray:
        return np.hstack(list(self.jet_labels.encode_labels(truth, self.spec.max_jets).values()))

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        """Return the summed binary cross-entropy of all scores except those of padding."""
        inputs = {name: batch[name] for name in self.spec.get_input_shapes()}
        true_jets = ops.cast(ops.sort(batch["truth"], axis=1), "int32")
        from_top, groups = self.compute_stage_logits(inputs, training, true_jets)
        logits = ops.concatenate([from_top, groups], axis=1)
        mask = ops.concatenate([ops.sign(batch["jets"][..., 0]), ops.ones_like(groups)], axis=1)
        return ops.sum(ops.binary_crossentropy(batch["labels"], logits, from_logits=True) * mask, axis=1)
