"""Index tables, truncated to the jet count of a batch.

Tensors have the layout [rows, events, ...], where a row is a jet, a pair or a set. A gather then copies
contiguous memory, which makes the exported graph faster.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.indexing import add_terms
from reco.physics.combinatorics import BlockType, Combinatorics, Pattern, list_jet_sets, rank_jet_sets
from reco.physics.topology import Products

type Scores = dict[tuple[Pattern, int], Array]  # by pattern and block type: [arrangements, sets, events]


@dataclass(frozen=True)
class IndexTables:
    """The tables of `combinatorics` for a batch. The counts are integers in a compiled step, and tensors in a graph."""

    combinatorics: Combinatorics
    event_count: int | Array
    jet_count: int | Array
    beam_width: int  # for the patterns that need beam search

    @property
    def max_jets(self) -> int:
        return self.combinatorics.max_jets

    def get_block(self, type_index: int) -> BlockType:
        return self.combinatorics.block_types[type_index]

    def count_sets(self, size: int, repeats: int = 1) -> int | Array:
        if isinstance(self.jet_count, int):
            return repeats * comb(self.jet_count, size)
        counts = [repeats * comb(jet_count, size) for jet_count in range(self.max_jets + 1)]
        return ops.take(np.array(counts, "int32"), self.jet_count)

    def _truncate_table(self, table: np.ndarray, size: int) -> Array:
        """Truncate the last axis, which has the same number of consecutive entries for each set of `size` jets."""
        length = self.count_sets(size, table.shape[-1] // comb(self.max_jets, size))
        indices = table.astype("int32")
        return (indices if isinstance(length, int) else ops.convert_to_tensor(indices))[..., :length]

    def to_score_layout(self, type_index: int, values: np.ndarray) -> Array:
        """Reshape one value for each row of `Combinatorics.list_candidates` to [arrangements, sets]."""
        block = self.get_block(type_index)
        return self._truncate_table(values.reshape(-1, block.arrangement_count).T, block.size)

    def get_positions(self, type_index: int, subsets: Sequence[Products]) -> np.ndarray:
        """Return the positions within a set of a block's `subsets` [subsets, arrangements, subset size]."""
        return self.get_block(type_index).list_arrangements()[0][:, np.array(subsets)].swapaxes(0, 1)

    def build_incidence(self, size: int) -> np.ndarray:
        """Return whether each set of `size` contains each jet [sets, jets], for `max_jets` jets."""
        return np.eye(self.max_jets, dtype=bool)[list_jet_sets(self.max_jets, size)].any(axis=1)

    def gather_subsets(self, rows: Array, size: int, positions: np.ndarray) -> Array:
        """For each set of `size`, gather the row of its subset at `positions` [..., subset size]: [..., sets, ...]."""
        ranks = rank_jet_sets(list_jet_sets(self.max_jets, size)[:, positions])
        return ops.take(rows, self._truncate_table(np.moveaxis(ranks, 0, -1), size), axis=0)

    def gather_member(self, rows: Array, size: int, position: int) -> Array:
        """For each set of `size`, gather the row of its jet at `position`. The last jet is padding if any is."""
        return self.gather_subsets(rows, size, np.array([position]))

    def gather_combinations(self, rows: dict[int, Array], pattern: Pattern) -> Iterator[Array]:
        """For each block of `pattern`, yield its set's row in every disjoint combination. `rows` is by block type."""
        for type_index, sets in zip(pattern, self.combinatorics.list_combinations(pattern), strict=True):
            yield ops.take(rows[type_index], self._truncate_table(sets, self.combinatorics.count_jets(pattern)), axis=0)

    def sum_within_sets(self, rows: Array, subset_size: int, size: int) -> Array:
        """Sum `rows`, one for each set of `subset_size`, within each set of `size`."""
        subsets = itertools.combinations(range(size), subset_size)
        return add_terms(self.gather_subsets(rows, size, np.array(subset)) for subset in subsets)

    def sum_to_jets(self, pairs: Array, scale: float) -> Array:
        """Return `scale` times the sum of the `pairs` [pairs, events, width] that contain each jet."""
        incidence = ops.convert_to_tensor(self.build_incidence(2).T * scale, "float32")
        pair_count = self.count_sets(2)
        sums = ops.matmul(incidence[: self.jet_count, :pair_count], ops.reshape(pairs, (pair_count, -1)))
        return ops.reshape(sums, (self.jet_count, -1, pairs.shape[-1]))
