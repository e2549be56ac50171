"""The default network: message passing between jets and pairs, then a small head on each candidate."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.optimize import minimize_scalar

from jetwright.arrays import Array
from reco.assignment.alternatives import compute_particle_probabilities, find_runner_up
from reco.assignment.candidate_head import CandidateHead
from reco.assignment.decoding import decode_assignment
from reco.assignment.jet_update import JetUpdate
from reco.assignment.likelihood import MAX_TOTAL_SCORE, compute_negative_log_likelihood, compute_total_odds
from reco.assignment.network import MASKED, Answer
from reco.assignment.pair_update import PairUpdate
from reco.assignment.scorer import Scorer, compute_padding_penalty
from reco.assignment.spec import AssignmentSpec
from reco.assignment.tables import IndexTables, Scores
from reco.layers import features
from reco.layers.augmentation import smear_kinematics
from reco.layers.class_scores import compute_class_scores, compute_cross_entropy
from reco.layers.column_scaling import ColumnScaling
from reco.layers.dense_stack import DenseStack
from reco.layers.soft_bins import SoftBins
from reco.layers.spec_model import Inputs, take_tensors
from reco.physics.topology import Products

MAX_ADAPT_EVENTS = 2000
LOG_ODDS_SCALE = 0.25
POOLING_SCALE = 0.2  # keeps the sum over an event's jets near the magnitude of one embedding


@keras.saving.register_keras_serializable(package="jetwright")
class PairNet(Scorer):
    """Scores are log odds against the assignment in which no particle is matched."""

    def __init__(
        self, spec: AssignmentSpec, width: int = 32, depth: int = 2, head_width: int = 24, **kwargs: Any
    ) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"width": width, "depth": depth, "head_width": head_width}
        context = spec.topology.context
        block_types = self.combinatorics.block_types
        # The sizes of the sets that get features: blocks, and resonances of more than two jets.
        resonance_sizes = {len(products) for products in spec.topology.composites.values() if len(products) > 2}
        self.set_sizes = tuple(sorted(resonance_sizes | {block.size for block in block_types}))
        self.bins = {"jets": SoftBins(), "pairs": SoftBins(len(self._list_resonances(2)))}
        self.bins |= {f"sets_{size}": SoftBins(len(self._list_resonances(size))) for size in self.set_sizes}
        self.bins |= {f"context_{name}": SoftBins() for name in context}
        self.embed_jets = keras.layers.Dense(width, activation="silu")
        self.embed_context = {name: keras.layers.Dense(width, activation="silu") for name in context}
        self.embed_event = keras.layers.Dense(width, activation="silu")
        self.pair_updates = [PairUpdate(width) for _ in range(depth + 1)]
        self.jet_updates = [JetUpdate(width) for _ in range(depth)]
        self.heads = [CandidateHead(self.combinatorics, index, head_width) for index in range(len(block_types))]
        if spec.scalars:
            self.scale_scalars = ColumnScaling()
            self.embed_scalars = keras.layers.Dense(width, activation="silu")
        if spec.classes:
            self.classify = DenseStack([width], len(spec.classes))
        self.seeds = keras.random.SeedGenerator()

    def _list_resonances(self, size: int) -> list[Products]:
        """Return one resonance of `size` jets from each symmetry orbit."""
        resonances = [products for products in self.spec.topology.composites.values() if len(products) == size]
        return sorted({self.spec.topology.compute_orbit(products)[0] for products in resonances})

    def _compute_features(self, inputs: Inputs, tables: IndexTables) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the features [..., events, features] and padding masks [..., events, 1] for each of `bins`."""
        per_gev = self.spec.per_gev
        jets = features.compute_kinematics(inputs["jets"], self.spec.fields["jets"])
        first, second = (tables.gather_member(jets.geometry, 2, position) for position in range(2))
        values = {"jets": features.compute_object_features(jets, per_gev)}
        values["pairs"] = features.compute_pair_features(first, second, per_gev)
        masks = {"jets": jets.mask, "pairs": tables.gather_member(jets.mask, 2, -1)}
        jet_sum = ops.sum(jets.momentum, axis=0)
        context_sums = []
        for name in self.spec.topology.context:
            objects = features.compute_kinematics(inputs[name], self.spec.fields[name])
            context_sums.append(ops.sum(objects.momentum, axis=0))
            pair_values = features.compute_pair_features(ops.expand_dims(objects.geometry, 1), jets.geometry, per_gev)
            masks[f"context_{name}"] = mask = ops.expand_dims(objects.mask, 1) * jets.mask  # [objects, jets, events, 1]
            object_values = ops.expand_dims(features.compute_object_features(objects, per_gev), 1) * mask
            values[f"context_{name}"] = ops.concatenate([pair_values, object_values], axis=-1)
        for size in self.set_sizes:
            momentum = tables.sum_within_sets(jets.momentum, 1, size)
            momenta = [momentum, jet_sum - momentum, *(momentum + context_sum for context_sum in context_sums)]
            set_values = features.compute_set_features(momenta, per_gev)
            if self.spec.scale_blind:  # the only mass scale is that of the remaining jets
                set_values = ops.concatenate([set_values, set_values[..., 0:1] - set_values[..., 3:4]], axis=-1)
            values[f"sets_{size}"] = set_values
            masks[f"sets_{size}"] = tables.gather_member(jets.mask, size, -1)
        return values, masks

    def adapt(self, inputs: Inputs, truth: np.ndarray, weights: np.ndarray) -> None:
        sample = take_tensors(inputs, MAX_ADAPT_EVENTS)
        if self.spec.scalars:
            self.scale_scalars.adapt(inputs["scalars"])
        sizes = {"pairs": 2} | {f"sets_{size}": size for size in self.set_sizes}
        values, masks = self._compute_features(sample, self.build_tables(sample))
        for name, bins in self.bins.items():
            resonances = self._list_resonances(sizes.get(name, 0))
            masses = [self.compute_true_masses(inputs["jets"], truth, products) for products in resonances]
            peaks = [features.compute_mass_feature(mass[np.isfinite(mass)], self.spec.per_gev) for mass in masses]
            bins.adapt(features.drop_padding(values[name], masks[name]), peaks)

    def _compute_scores(self, inputs: Inputs, tables: IndexTables) -> tuple[Scores, Array]:
        """Return the candidates' scores and the event embedding."""
        values, masks = self._compute_features(inputs, tables)
        binned = {name: self.bins[name](values[name]) for name in values}
        jets = self.embed_jets(binned["jets"])
        pairs = binned["pairs"]
        for name, embed in self.embed_context.items():
            jets += ops.sum(embed(binned[f"context_{name}"]) * masks[f"context_{name}"], axis=0)
        if self.spec.scalars:
            jets += self.embed_scalars(self.scale_scalars(inputs["scalars"]))
        for update_pairs, update_jets in zip(self.pair_updates, self.jet_updates, strict=False):
            pairs = update_pairs(jets, pairs, tables=tables)
            jets = update_jets(jets, pairs * masks["pairs"], tables=tables)
            pairs = ops.concatenate([pairs, binned["pairs"]], axis=-1)
        pairs = self.pair_updates[-1](jets, pairs, tables=tables)
        event = self.embed_event(ops.sum(jets * (masks["jets"] * POOLING_SCALE), axis=0))
        embeddings = {size: binned[f"sets_{size}"] for size in self.set_sizes} | {1: jets, 2: pairs}
        scores = {}
        for type_index, head in enumerate(self.heads):
            logits = head(embeddings, binned[f"sets_{head.block.size}"], event, tables=tables)
            logits = ops.minimum(logits, MAX_TOTAL_SCORE / max(map(len, self.combinatorics.patterns)))
            penalty = compute_padding_penalty(masks["jets"], tables, head.block.size)
            patterns = self.combinatorics.list_patterns(type_index)
            for pattern, score in zip(patterns, ops.unstack(logits, axis=-1), strict=True):
                scores[pattern, type_index] = score + penalty
        return scores, event

    def _compute_class_logits(self, event: Array, odds: Array) -> Array:
        """The total `odds` that the event contains the decay are a strong feature for its class."""
        return self.classify(ops.concatenate([event, ops.expand_dims(ops.log(odds) * LOG_ODDS_SCALE, 1)], axis=1))

    def calibrate(self, validation_loss: Callable[[], float], batches: Iterable[Inputs]) -> None:
        """Correct the slight overconfidence of the scores by temperature scaling, which changes no assignment."""
        kernels = [(head.score.kernel, ops.convert_to_numpy(head.score.kernel).copy()) for head in self.heads]

        def apply_scale(scale: float) -> float:
            for kernel, trained_values in kernels:
                kernel.assign(scale * trained_values)
            return validation_loss()

        apply_scale(minimize_scalar(apply_scale, bounds=(0.6, 1.2), options={"xatol": 0.005}).x)

    def call(self, inputs: Inputs) -> Answer:
        tables = self.build_tables(inputs)
        scores, event = self._compute_scores(inputs, tables)
        best = decode_assignment(scores, tables)
        odds = compute_total_odds(scores, tables)
        enough_jets = best.score > MASKED / 2
        outputs = {"probability": ops.minimum(ops.exp(best.score) / odds, 1.0)}
        if self.spec.classes:
            outputs["score"] = compute_class_scores(self._compute_class_logits(event, odds))
        if self.spec.physics:
            probabilities = compute_particle_probabilities(scores, tables, best, odds)
            second_score, second_jets = find_runner_up(scores, tables, best)
            outputs["particle_probabilities"] = ops.where(ops.expand_dims(enough_jets, 1), probabilities, 0.0)
            outputs["runner_up"] = ops.where(ops.expand_dims(second_score > MASKED / 2, 1), second_jets, -1)
            outputs["runner_up_probability"] = ops.minimum(ops.exp(second_score) / odds, outputs["probability"])
        return Answer(enough_jets, best.jets, outputs)

    def augment_batch(self, batch: Inputs) -> Inputs:
        return batch | smear_kinematics(batch, self.spec.fields, self.seeds)

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        tables = self.build_tables(batch, training)
        scores, event = self._compute_scores(batch, tables)
        odds = compute_total_odds(scores, tables)
        losses = compute_negative_log_likelihood(odds, scores, tables, batch["labels"])
        if "class" in batch:
            losses += compute_cross_entropy(self._compute_class_logits(event, odds), batch["class"])
        return losses
