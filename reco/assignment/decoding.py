"""Finding the complete assignment with the highest score."""

from typing import NamedTuple

import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.assignment import beam
from reco.assignment.tables import IndexTables, Scores
from reco.layers.indexing import add_terms, gather_per_event
from reco.physics.combinatorics import Pattern


class DecodedAssignment(NamedTuple):
    score: Array  # [events]
    jets: Array  # [events, products]
    candidates: dict[int, Array]  # by block type: [events, blocks], as rows of `Combinatorics.list_candidates`


def decode_assignment(scores: Scores, tables: IndexTables) -> DecodedAssignment:
    """A set's best arrangement does not depend on the other blocks, so only the sets have to be combined."""
    combinatorics = tables.combinatorics
    pattern = combinatorics.patterns[0]
    set_scores = {index: ops.max(scores[pattern, index], axis=0) for index in set(pattern)}  # [sets, events]
    find_best = beam.find_best_combination if combinatorics.needs_beam(pattern) else _search_exhaustively
    best_score, sets = find_best(pattern, set_scores, tables)

    candidates = {}
    block_jets = []
    for type_index in sorted(set(pattern)):
        block = tables.get_block(type_index)
        arrangements = ops.argmax(scores[pattern, type_index], axis=0)
        arrangements = gather_per_event(arrangements, sets[type_index], tables.event_count)
        candidates[type_index] = sets[type_index] * block.arrangement_count + arrangements
        jets = ops.take(combinatorics.list_candidates(type_index).astype("int32"), candidates[type_index], axis=0)
        block_jets.append(ops.reshape(jets, (-1, pattern.count(type_index) * block.size)))
    jets = ops.concatenate(block_jets, axis=1)
    columns = np.argsort([product for _, products in combinatorics.complete_blocks for product in products])
    if (np.diff(columns) != 1).any():
        jets = ops.take(jets, columns, axis=1)
    return DecodedAssignment(best_score, jets, candidates)


def _search_exhaustively(
    pattern: Pattern, scores: beam.SetScores, tables: IndexTables
) -> tuple[Array, dict[int, Array]]:
    totals = add_terms(tables.gather_combinations(scores, pattern))
    best_index = ops.argmax(totals, axis=0)
    combinations = tables.combinatorics.list_combinations(pattern).T.astype("int32")
    sets = {index: ops.take(combinations[:, np.equal(pattern, index)], best_index, axis=0) for index in set(pattern)}
    return ops.max(totals, axis=0), sets
