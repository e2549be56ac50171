"""The runner-up assignment, and the marginal probability of each particle.

Both are computed by excluding one block or particle of the best assignment. Each exclusion runs as a copy of the event.
"""

import dataclasses

import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.assignment.decoding import DecodedAssignment, decode_assignment
from reco.assignment.likelihood import compute_total_odds
from reco.assignment.network import MASKED
from reco.assignment.tables import IndexTables, Scores
from reco.layers.indexing import add_terms, gather_per_event


def _exclude_candidates(
    scores: Scores, tables: IndexTables, candidate_ids: dict[int, list[np.ndarray]], excluded_ids: Array
) -> tuple[Scores, IndexTables]:
    """Copy each event once for each of its `excluded_ids` [events, copies], and mask the candidates with that ID."""

    def compute_penalty(type_index: int, ids: np.ndarray) -> Array:
        ids = ops.expand_dims(tables.to_score_layout(type_index, ids), 2)
        return ops.where(ops.equal(ids, ops.reshape(excluded_ids, (-1,))), MASKED, 0.0)

    tables = dataclasses.replace(tables, event_count=tables.event_count * excluded_ids.shape[1])
    penalties = {key: add_terms(compute_penalty(key, ids) for ids in arrays) for key, arrays in candidate_ids.items()}
    event_indices = ops.arange(tables.event_count, dtype="int32") // excluded_ids.shape[1]
    return {key: ops.take(values, event_indices, axis=2) + penalties[key[1]] for key, values in scores.items()}, tables


def find_runner_up(scores: Scores, tables: IndexTables, best: DecodedAssignment) -> tuple[Array, Array]:
    """Return the score [events] and the jets [events, products] of the second-best complete assignment."""
    combinatorics = tables.combinatorics
    pattern = combinatorics.patterns[0]
    to_ids = combinatorics.to_candidate_ids
    ids = {index: [to_ids(index, np.arange(len(combinatorics.list_candidates(index))))] for index in best.candidates}
    excluded_ids = ops.concatenate([to_ids(index, rows) for index, rows in best.candidates.items()], axis=1)
    complete_scores = {(pattern, index): scores[pattern, index] for index in ids}
    alternatives = decode_assignment(*_exclude_candidates(complete_scores, tables, ids, excluded_ids))
    totals = ops.reshape(alternatives.score, (-1, len(pattern)))
    jets = ops.reshape(alternatives.jets, (-1, len(pattern), len(combinatorics.topology.products)))
    best_copy = ops.expand_dims(ops.cast(ops.argmax(totals, axis=1), "int32"), 1)
    return ops.max(totals, axis=1), gather_per_event(jets, best_copy, tables.event_count, len(pattern))[:, 0]


def compute_particle_probabilities(scores: Scores, tables: IndexTables, best: DecodedAssignment, odds: Array) -> Array:
    """Return the marginal probability that each particle has its jets in `best` [events, particles]."""
    combinatorics = tables.combinatorics
    ids = [combinatorics.list_particle_candidates(index) for index in range(len(combinatorics.block_types))]
    best_ids = {}  # by the particle's first product
    for block_index, (type_index, products) in enumerate(combinatorics.complete_blocks):
        rows = best.candidates[type_index][:, block_index - combinatorics.patterns[0].index(type_index)]
        for positions, particle_ids in ids[type_index].items():
            best_ids[min(products[position] for position in positions)] = ops.take(particle_ids.astype("int32"), rows)
    excluded_ids = ops.stack([best_ids[product] for product in sorted(best_ids)], axis=1)
    candidate_ids = {index: list(by_particle.values()) for index, by_particle in enumerate(ids)}
    remaining_odds = compute_total_odds(*_exclude_candidates(scores, tables, candidate_ids, excluded_ids))
    return ops.clip(1 - ops.reshape(remaining_odds, (-1, len(best_ids))) / ops.expand_dims(odds, 1), 0.0, 1.0)
