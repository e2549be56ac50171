"""Beam search over a pattern's blocks, for topologies with too many combinations to enumerate."""

from typing import NamedTuple

import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.assignment.network import MASKED
from reco.assignment.tables import IndexTables
from reco.layers.indexing import gather_per_event
from reco.physics.combinatorics import Pattern, list_jet_sets

ORDER_PENALTY = -1e4  # far above `MASKED`, so that decoding succeeds even if no ordered prefix can be completed

type SetScores = dict[int, Array]  # by block type: [sets, events]


class _Beam(NamedTuple):
    totals: Array  # [events, width, sets]: the score of each retained prefix with each set for the last block
    prefix_sets: list[Array]  # [events, width]: the set of each block but the last
    last_sets: Array  # [events, sets]
    correction: Array  # [events]: the estimated odds of all prefixes, divided by those of the retained ones


def _search_beam(pattern: Pattern, scores: SetScores, tables: IndexTables, is_sum: bool) -> _Beam:
    """Add blocks of equal type in descending order of score, so that each combination occurs once.

    No later block of a type then scores more than the current one, which bounds the final score of a prefix.
    """
    event_count = tables.event_count
    order_penalty = MASKED if is_sum else ORDER_PENALTY
    ranked = {}
    for type_index in set(pattern):
        size = tables.get_block(type_index).size
        set_scores, sets = ops.top_k(ops.transpose(scores[type_index]), tables.count_sets(size))
        incidence = ops.take(tables.build_incidence(size).astype("float32"), sets, axis=0)  # [events, sets, jets]
        ranked[type_index] = set_scores, sets, incidence, tables.count_sets(size)
    totals, used_jets, last_rank = (ops.zeros((event_count, 1, size)) for size in (1, tables.max_jets, 1))
    prefix_sets: list[Array] = []
    width = 1
    correction = ops.ones((event_count,))
    for depth, type_index in enumerate(pattern):
        set_scores, sets, incidence, set_count = ranked[type_index]
        bounds = totals + ops.matmul(used_jets * MASKED, ops.transpose(incidence, (0, 2, 1)))
        is_last = depth == len(pattern) - 1
        if depth and pattern[depth - 1] == type_index and (is_sum or not is_last):
            bounds += ops.relu(last_rank - ops.cast(ops.arange(set_count, dtype="int32"), "float32")) * order_penalty
        bounds += ops.expand_dims(set_scores * pattern[depth:].count(type_index), 1)
        if is_last:
            break
        flat_bounds = ops.reshape(bounds, (event_count, width * set_count))
        parent_count = width
        width = (min if isinstance(set_count, int) else ops.minimum)(tables.beam_width, width * set_count)
        top_bounds, indices = ops.top_k(ops.pad(flat_bounds, [(0, 0), (0, 1)], constant_values=2 * MASKED), width + 1)
        best = top_bounds[:, :width]
        indices = ops.minimum(indices[:, :width], parent_count * set_count - 1)
        # In a sum, the weight of a prefix goes to 0 at the cutoff, so that rounding cannot cause a discontinuity.
        taper = ops.stop_gradient(ops.log(1 + 1e-6 - ops.exp(top_bounds[:, width:] - best))) if is_sum else 0.0
        shift = ops.stop_gradient(ops.max(best, axis=1, keepdims=True))
        correction *= _sum_exp(bounds - ops.expand_dims(shift, 2)) / ops.sum(ops.exp(best - shift + taper), axis=1)
        parents = indices // set_count
        ranks = indices - parents * set_count
        gains = gather_per_event(set_scores, ranks, event_count, set_count) + taper
        gains = ops.where(best > MASKED / 2, gains, MASKED)
        totals = gather_per_event(totals, parents, event_count, parent_count) + ops.expand_dims(gains, 2)
        used_jets = gather_per_event(used_jets, parents, event_count, parent_count)
        used_jets += gather_per_event(incidence, ranks, event_count, set_count)
        prefix_sets = [gather_per_event(prefix, parents, event_count, parent_count) for prefix in prefix_sets]
        prefix_sets.append(gather_per_event(sets, ranks, event_count, set_count))
        last_rank = ops.expand_dims(ops.cast(ranks, "float32"), 2)
    return _Beam(bounds, prefix_sets, sets, correction)


def _sum_exp(scores: Array) -> Array:
    """Sum over the last two axes separately: in one long float32 sum, ONNX Runtime loses the small terms."""
    return ops.sum(ops.sum(ops.exp(scores), axis=2), axis=1)


def sum_odds(pattern: Pattern, scores: SetScores, tables: IndexTables) -> Array:
    """Return the sum of exp(score) over all combinations [events]. It is exact if the beam prunes nothing."""
    beam = _search_beam(pattern, scores, tables, is_sum=True)
    return _sum_exp(beam.totals) * beam.correction


def find_best_combination(pattern: Pattern, scores: SetScores, tables: IndexTables) -> tuple[Array, dict[int, Array]]:
    """Return the best score [events], and the sets [events, blocks] of each block type, ordered by their first jet."""
    beam = _search_beam(pattern, scores, tables, is_sum=False)
    _, width, set_count = ops.shape(beam.totals)
    totals = ops.reshape(beam.totals, (tables.event_count, width * set_count))
    best_index = ops.expand_dims(ops.cast(ops.argmax(totals, axis=1), "int32"), 1)
    blocks = [gather_per_event(sets, best_index // set_count, tables.event_count, width) for sets in beam.prefix_sets]
    blocks.append(gather_per_event(beam.last_sets, best_index % set_count, tables.event_count, set_count))
    best_sets = {}
    for type_index in set(pattern):
        sets = ops.concatenate([blocks[index] for index in np.flatnonzero(np.equal(pattern, type_index))], axis=1)
        first_jets = list_jet_sets(tables.max_jets, tables.get_block(type_index).size)[:, 0].astype("float32")
        order = ops.top_k(ops.take(-first_jets, sets), pattern.count(type_index))[1]
        best_sets[type_index] = gather_per_event(sets, order, tables.event_count, pattern.count(type_index))
    return ops.max(totals, axis=1), best_sets
