"""HHRecoNN's approach: a dense network that scores every complete assignment."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array, ArrayDict
from reco.assignment.calibrated import CalibratedNetwork, count_jets
from reco.assignment.network import MASKED
from reco.assignment.spec import AssignmentSpec
from reco.layers.column_scaling import MAX_ADAPT_ROWS, ColumnScaling
from reco.layers.dense_stack import DenseStack
from reco.layers.features import compute_log_masses, drop_padding, rotate_to_hardest_jet
from reco.layers.indexing import gather_per_event
from reco.layers.soft_bins import SoftBins
from reco.layers.spec_model import Inputs, take_tensors
from reco.physics.candidates import Candidates, compute_jet_variables
from reco.physics.kinematics import compute_four_momentum, compute_sphericity, compute_transverse_moments

NEGATIVE_COUNT = 47  # incorrect candidates for each event and step, so that a step's cost does not grow with the jets
LOGIT_WEIGHTS = np.array([[0.25], [0.75]], "float32")  # of the log odds that a candidate, and its jet set, is correct
ADDITIVE_COUNT = 7  # a jet's additive columns: its four-momentum, and its transverse moments for the sphericity


@keras.saving.register_keras_serializable(package="jetwright")
class Permutation(CalibratedNetwork):
    """A candidate's features are its jets' concatenated variables, their sphericity, and the mass of each particle.

    Phi enters as its cosine and sine relative to the hardest jet. The event's scalars are appended to each jet.
    """

    calibration_feature_count = 2

    def __init__(self, spec: AssignmentSpec, layers: Sequence[int] = (96, 64), **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"layers": tuple(layers)}
        self.candidates = Candidates(spec.topology, spec.max_jets)
        self.scale = ColumnScaling()
        self.bins = SoftBins(steps=12)
        self.dense = DenseStack(layers, 2)

    @property
    def min_jets(self) -> int:
        return len(self.spec.topology.products)

    def _compute_jet_features(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return each jet's unscaled variables and its additive columns, both [events, jets, any]."""
        rotated = rotate_to_hardest_jet(inputs, self.spec.fields)
        variables = compute_jet_variables(ops, rotated, self.spec.fields, self.spec.per_gev)
        phi = variables.pop("phi")
        pt = ops.exp(variables["log_pt"])
        columns = [*variables.values(), ops.cos(phi), ops.sin(phi)]
        if self.spec.scalars:
            columns.append(ops.expand_dims(inputs["scalars"], 1) * ops.ones_like(phi))
        momentum = compute_four_momentum(ops, pt, variables["eta"], phi, inputs["jets"][..., 3:4] / self.spec.per_gev)
        additive = [momentum, compute_transverse_moments(ops, pt, phi)]
        return ops.concatenate(columns, axis=-1), ops.concatenate(additive, axis=-1)

    def _compute_candidate_features(self, additive: Array) -> Array:
        """Return the log masses and the sphericity, from `additive` [candidates, products * ADDITIVE_COUNT]."""
        products = np.arange(len(self.spec.topology.products))
        identity = np.eye(ADDITIVE_COUNT, dtype="float32")
        composites = self.spec.topology.composites.values()
        sums = [np.kron(np.isin(products, members)[:, None], identity[:, :4]) for members in composites]
        moments = ops.matmul(additive, np.tile(identity[:, 4:], (len(products), 1)))
        masses = [compute_log_masses(ops.matmul(additive, np.hstack(sums)))] if sums else []
        return ops.concatenate([*masses, compute_sphericity(ops, moments)], axis=-1)

    def adapt(self, inputs: ArrayDict, truth: np.ndarray, weights: np.ndarray) -> None:
        sample = take_tensors(inputs, MAX_ADAPT_ROWS // 5)
        variables, additive = map(ops.convert_to_numpy, self._compute_jet_features(sample))
        self.scale.adapt(drop_padding(variables, sample["jets"]))
        true_rows = np.take_along_axis(additive, truth[: len(additive), :, None], axis=1).reshape(len(additive), -1)
        self.bins.adapt(ops.convert_to_numpy(self._compute_candidate_features(true_rows)))

    def _compute_logits(self, inputs: Inputs, gather_jets: Callable[[Array], Array]) -> Array:
        """Return the log odds [events, candidates, 2] that a candidate is correct, and that its jet set is."""
        variables, additive = self._compute_jet_features(inputs)
        scaled, additive = (
            ops.reshape(gather_jets(rows), (-1, len(self.spec.topology.products) * rows.shape[-1]))
            for rows in (self.scale(variables), additive)
        )
        logits = self.dense(ops.concatenate([scaled, self.bins(self._compute_candidate_features(additive))], axis=-1))
        return ops.reshape(logits, (ops.shape(variables)[0], -1, 2))

    def _count_candidates(self, inputs: Inputs) -> Array:
        return ops.expand_dims(ops.take(self.candidates.counts, ops.cast(count_jets(inputs), "int32")), 1)

    def _score_candidates(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return all candidates [candidates, products], and their weighted mean log odds [events, candidates]."""
        jet_count = ops.shape(inputs["jets"])[1]
        counts = self.candidates.counts
        row_count = int(counts[jet_count]) if isinstance(jet_count, int) else ops.take(counts, jet_count)
        table = ops.convert_to_tensor(self.candidates.table)[:row_count]
        logits = ops.matmul(self._compute_logits(inputs, lambda rows: ops.take(rows, table, axis=1)), LOGIT_WEIGHTS)
        is_valid = ops.arange(row_count, dtype="int32") < self._count_candidates(inputs)
        return table, ops.where(is_valid, logits[..., 0], MASKED)

    def log_probability(self, batch: Inputs) -> Array:
        log_probabilities = ops.log_softmax(self._score_candidates(batch)[1], axis=1)
        return ops.take_along_axis(log_probabilities, ops.expand_dims(batch["labels"], 1), axis=1)[:, 0]

    def assign_jets(self, inputs: Inputs) -> tuple[Array, list[Array], dict[str, Array]]:
        table, logits = self._score_candidates(inputs)
        max_logit = ops.max(logits, axis=1)
        log_probability = -ops.log(ops.sum(ops.exp(logits - ops.expand_dims(max_logit, 1)), axis=1))
        return ops.take(table, ops.argmax(logits, axis=1), axis=0), [max_logit, log_probability], {}

    def labels(self, truth: np.ndarray) -> np.ndarray:
        return self.candidates.find_rows(truth)

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        """Return both outputs' cross-entropy, balanced so that all negatives together weigh as much as the truth."""
        event_count, jet_count = ops.shape(batch["jets"])[:2]
        # Stratified sampling, so that the validation loss is deterministic and few candidates are drawn twice.
        shift = keras.random.uniform((event_count, NEGATIVE_COUNT), seed=self.seeds) if training else 0.5
        counts = self._count_candidates(batch)
        positions = (np.arange(NEGATIVE_COUNT, dtype="float32") + shift) / NEGATIVE_COUNT * ops.cast(counts, "float32")
        sampled_rows = ops.minimum(ops.cast(positions, "int32"), counts - 1)
        true_row = ops.expand_dims(batch["labels"], 1)
        jets = ops.take(self.candidates.table, ops.concatenate([true_row, sampled_rows], axis=1), axis=0)
        jets = ops.reshape(jets, (event_count, -1))
        logits = self._compute_logits(batch, lambda rows: gather_per_event(rows, jets, event_count, jet_count))
        rows_per_set = len(self.candidates.arrangements)
        is_negative = [sampled_rows != true_row, sampled_rows // rows_per_set != true_row // rows_per_set]
        mask = ops.cast(ops.stack(is_negative, axis=2), "float32")
        negative_loss = ops.sum(ops.softplus(logits[:, 1:]) * mask, axis=1) / ops.maximum(ops.sum(mask, axis=1), 1.0)
        return ops.sum(ops.softplus(-logits[:, 0]) * ops.max(mask, axis=1) + negative_loss, axis=1)
