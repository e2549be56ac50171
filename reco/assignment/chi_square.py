"""The χ² fit, with every expected value and width estimated from the training truth."""

import functools
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.assignment.decoding import decode_assignment
from reco.assignment.likelihood import compute_true_score
from reco.assignment.network import MASKED, Answer
from reco.assignment.scorer import Scorer, compute_padding_penalty
from reco.assignment.spec import AssignmentSpec
from reco.assignment.tables import IndexTables, Scores
from reco.layers.indexing import add_terms
from reco.layers.spec_model import Inputs
from reco.physics.kinematics import MAX_ETA, MAX_PHI
from reco.physics.topology import Products
from reco.statistics.assignment import is_correctly_assigned
from reco.statistics.masses import ONE_SIGMA
from reco.statistics.weighted import compute_quantiles, fit_logistic

MAX_CHI2 = 1e9
MAX_TERM = 1e18  # keeps the score of a set without padding far above `MASKED`
MIN_SQUARED_MASS = 1e-30  # avoids 0 / 0 for padding
MAX_CALIBRATION_EVENTS = 10_000
MAX_BATCH_COST = 1_000_000  # in candidates


def _compute_mass_terms(jets: Array, tables: IndexTables) -> tuple[Array, Array]:
    """Return m² of each jet [jets, events, 1] and 2 p₁·p₂ of each pair [pairs, events, 1], for float64 `jets`.

    Their sum within a set is its squared mass. Every term is non-negative, whereas E² - p² cancels at a large momentum.
    """
    pt, eta, phi, mass = ops.split(jets[..., :4], 4, axis=-1)
    phi = ops.clip(phi, -MAX_PHI, MAX_PHI)
    # Older releases of ONNX Runtime have no float64 Cos, Sinh or Cosh.
    exp_eta = ops.exp(ops.clip(eta, -MAX_ETA, MAX_ETA))
    cosh_eta = (exp_eta + 1 / exp_eta) / 2
    direction = ops.concatenate([ops.sin(phi + np.pi / 2), ops.sin(phi), exp_eta - cosh_eta], axis=-1) / cosh_eta
    momentum = pt * cosh_eta
    squared_mass = ops.square(mass) + MIN_SQUARED_MASS
    energy = ops.sqrt(ops.square(momentum) + squared_mass)
    excess = squared_mass / (energy + momentum)  # E - |p|
    take_first, take_second = (functools.partial(tables.gather_member, size=2, position=index) for index in range(2))
    squared_chord = ops.matmul(ops.square(take_first(direction) - take_second(direction)), ops.ones((3, 1), "float64"))
    angular_term = take_second(momentum) * squared_chord + take_second(2 * excess)
    return squared_mass, take_first(momentum) * angular_term + take_first(2 * excess) * take_second(energy)


@keras.saving.register_keras_serializable(package="jetwright")
class ChiSquare(Scorer):
    """χ² has a term for each resonance's mass and, if the jets have `btag`, one for each product's tag.

    A candidate's score is -χ². `probability` is a logistic function of log(1 + χ²), fitted to the training events.
    """

    def __init__(self, spec: AssignmentSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.terms: list[tuple[int, Products]] = []  # a block type, and the subset of its products that is measured
        for type_index in sorted(set(self.combinatorics.patterns[0])):
            block = self.combinatorics.block_types[type_index]
            tags = [(position,) for position in range(block.size)] if "btag" in spec.fields["jets"] else []
            self.terms += [(type_index, subset) for subset in [*block.resonances, *tags]]
        self.expected = self.add_weight(shape=(len(self.terms),), initializer="zeros", trainable=False)
        self.widths = self.add_weight(shape=(len(self.terms),), initializer="ones", trainable=False)
        self.logistic = self.add_weight(shape=(2,), initializer="zeros", trainable=False)
        self.built = True

    def adapt(self, inputs: Inputs, truth: np.ndarray, weights: np.ndarray) -> None:
        estimates = [self._estimate_term(inputs["jets"], truth, weights, *term) for term in self.terms]
        self.expected.assign([expected for expected, _ in estimates])
        self.widths.assign([width for _, width in estimates])
        results = []
        batch_size = max(1, MAX_BATCH_COST // self.combinatorics.estimate_cost(self.spec.max_jets))
        for start in range(0, min(len(truth), MAX_CALIBRATION_EVENTS), batch_size):
            batch = {"jets": ops.convert_to_tensor(inputs["jets"][start : start + batch_size])}
            tables = self.build_tables(batch)
            best = decode_assignment(self._compute_scores(batch, tables), tables)
            results.append((ops.convert_to_numpy(best.score), ops.convert_to_numpy(best.jets)))
        scores, jets = map(np.concatenate, zip(*results, strict=True))
        is_correct = is_correctly_assigned(self.spec.topology, jets, truth[: len(jets)])
        log_chi2 = np.log(1 + np.minimum(-scores, MAX_CHI2))[:, None]
        self.logistic.assign(fit_logistic(log_chi2, is_correct, weights[: len(jets)], (-20, -1e-3)))

    def _estimate_term(
        self, jets: np.ndarray, truth: np.ndarray, weights: np.ndarray, type_index: int, subset: Products
    ) -> tuple[float, float]:
        products = tuple(self.combinatorics.block_types[type_index].instances[0, subset].tolist())
        if len(subset) > 1:
            masses = self.compute_true_masses(jets, truth, products)
            is_matched = np.isfinite(masses)
            low, median, high = compute_quantiles(masses[is_matched], weights[np.nonzero(is_matched)[0]], ONE_SIGMA)
            return median, max((high - low) / 2, 0.01 * median, 1e-3)
        tags = jets[..., self.spec.fields["jets"].index("btag")].astype("float64")
        jet_indices = truth[:, self.spec.topology.compute_images(products)[:, 0]]
        event_indices = np.nonzero(jet_indices >= 0)[0]
        values = tags[event_indices, jet_indices[jet_indices >= 0]]
        mean = np.average(values, weights=weights[event_indices])
        variance = np.average((values - mean) ** 2, weights=weights[event_indices])
        # The lower bounds keep χ² finite for a tag that is constant in training.
        return mean, max(np.sqrt(max(variance, 0)), 0.1 * tags[jets[..., 0] > 0].std(), 1e-3)

    def _compute_scores(self, inputs: Inputs, tables: IndexTables) -> Scores:
        """Compute in float64 and round once, so that every runtime gets the same float32 scores and the same ties.

        In float32, the rounding error of one large term exceeds the differences between candidates.
        """
        jets = ops.transpose(inputs["jets"], (1, 0, 2))  # [jets, events, fields]
        columns = ops.cast(jets, "float64")
        squared_masses, pair_terms = _compute_mass_terms(columns, tables)
        measured = {}  # by set size: [sets, events]
        for size in {len(subset) for _, subset in self.terms}:
            if size > 1:
                squares = tables.sum_within_sets(squared_masses, 1, size) + tables.sum_within_sets(pair_terms, 2, size)
                measured[size] = ops.squeeze(ops.sqrt(squares), -1)
            else:
                measured[size] = columns[..., self.spec.fields["jets"].index("btag")]
        expected = ops.cast(self.expected, "float64")
        widths = ops.cast(self.widths, "float64")
        scores = {}
        for type_index in set(self.combinatorics.patterns[0]):
            block = tables.get_block(type_index)
            terms = [ops.zeros((block.arrangement_count, 1, 1), "float64")]
            for index, (term_type, subset) in enumerate(self.terms):
                if term_type == type_index:
                    term = ops.minimum(ops.square((measured[len(subset)] - expected[index]) / widths[index]), MAX_TERM)
                    terms.append(tables.gather_subsets(term, block.size, tables.get_positions(type_index, [subset])[0]))
            penalty = compute_padding_penalty(ops.sign(jets[..., :1]), tables, block.size)
            scores[self.combinatorics.patterns[0], type_index] = penalty - ops.cast(add_terms(terms), "float32")
        return scores

    def _compute_log_odds(self, chi2: Array) -> Array:
        return self.logistic[0] + self.logistic[1] * ops.log(1 + chi2)

    def log_probability(self, batch: Inputs) -> Array:
        tables = self.build_tables(batch)
        chi2 = -compute_true_score(self._compute_scores(batch, tables), tables, batch["labels"])
        return ops.log_sigmoid(self._compute_log_odds(chi2))

    def call(self, inputs: Inputs) -> Answer:
        tables = self.build_tables(inputs)
        best = decode_assignment(self._compute_scores(inputs, tables), tables)
        chi2 = ops.minimum(-best.score, MAX_CHI2)
        enough_jets = best.score > MASKED / 2
        probability = ops.where(enough_jets, ops.clip(ops.sigmoid(self._compute_log_odds(chi2)), 0.0, 1.0), 0.0)
        return Answer(enough_jets, best.jets, {"probability": probability, "chi2": chi2})
