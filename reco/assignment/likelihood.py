"""One softmax over every assignment, complete or partial, that uses no jet twice.

The assignment with no matched block has score 0, which fixes the scale of all the others.
"""

import functools
import operator

from keras import ops

from jetwright.arrays import Array
from reco.assignment import beam
from reco.assignment.network import MASKED
from reco.assignment.tables import IndexTables, Scores

MAX_TOTAL_SCORE = 64.0  # the cap on an assignment's score, so that a sum of exponentials fits in float32
MIN_ODDS = 1e-30
MAX_FLOAT32_TERMS = 10_000  # in a longer sum, ONNX Runtime loses enough small terms to fail the parity check


def compute_total_odds(scores: Scores, tables: IndexTables) -> Array:
    """Return the softmax's denominator [events]."""
    total = 1.0
    for pattern in tables.combinatorics.patterns:
        odds = {index: ops.sum(ops.exp(scores[pattern, index]), axis=0) for index in set(pattern)}  # [sets, events]
        if tables.combinatorics.needs_beam(pattern):
            total = beam.sum_odds(pattern, {index: _to_log_odds(odds[index]) for index in odds}, tables) + total
            continue
        factors = tables.gather_combinations(odds, pattern) if len(pattern) > 1 else [odds[pattern[0]]]
        terms = functools.reduce(operator.mul, factors)
        if tables.combinatorics.count_combinations(pattern, tables.max_jets) > MAX_FLOAT32_TERMS:
            terms = ops.cast(terms, "float64")
        total = ops.cast(ops.sum(terms, axis=0), "float32") + total
    return total


def _to_log_odds(odds: Array) -> Array:
    return ops.where(odds > MIN_ODDS, ops.log(ops.maximum(odds, MIN_ODDS)), MASKED)


def compute_negative_log_likelihood(total_odds: Array, scores: Scores, tables: IndexTables, labels: Array) -> Array:
    """Return the loss of each event [events], for `labels` from `Combinatorics.encode_labels`."""
    losses = ops.log(total_odds) - compute_true_score(scores, tables, labels)
    # A beam may prune the true assignment, which must not make the loss negative.
    return ops.relu(losses) if any(map(tables.combinatorics.needs_beam, tables.combinatorics.patterns)) else losses


def compute_true_score(scores: Scores, tables: IndexTables, labels: Array) -> Array:
    """Return the score of the assignment that `labels` encode [events]. A pattern without scores counts as 0."""
    total = 0.0
    for type_index, template in {type_index: values for (_, type_index), values in scores.items()}.items():
        patterns = tables.combinatorics.list_patterns(type_index)
        stacked = ops.stack([scores.get((pattern, type_index), ops.zeros_like(template)) for pattern in patterns])
        flat_scores = ops.reshape(ops.transpose(stacked, (3, 2, 1, 0)), (ops.shape(labels)[0], -1))
        true_scores = ops.take_along_axis(flat_scores, ops.maximum(labels[:, type_index], 0), axis=1)
        total += ops.sum(ops.where(labels[:, type_index] >= 0, true_scores, 0.0), axis=1)
    return total
