"""The scoring head of one block type."""

import itertools
from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array
from reco.assignment.tables import IndexTables
from reco.physics.combinatorics import BlockType, Combinatorics
from reco.physics.topology import Products


def find_distinguishing_roles(block: BlockType) -> list[list[Products]]:
    """Return the orbits of jets, pairs and resonances that distinguish the arrangements of a set.

    The sum over all of a set's jets or pairs is the same for each arrangement, so the largest orbit of either
    is redundant and is omitted.
    """
    roles: list[list[Products]] = []
    for size in range(1, block.size):
        subsets = itertools.combinations(range(block.size), size) if size <= 2 else block.resonances
        distinct_orbits = {tuple(block.compute_orbit(subset)) for subset in subsets if len(subset) == size}
        orbits = sorted(distinct_orbits, key=lambda orbit: (len(orbit), orbit))
        roles += map(list, orbits[:-1] if size <= 2 else orbits)
    return roles


class CandidateHead(keras.layers.Layer):
    """Sum one projection for each role in a candidate, so that its symmetries are exact, and score the sum.

    Accepts the set embeddings by set size, each [sets, events, any], where a jet is a set of size 1; the features of
    the sets of the block's size; and the event embedding [events, any]. Returns [arrangements, sets, events, patterns].
    """

    def __init__(self, combinatorics: Combinatorics, type_index: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.type_index = type_index
        self.block = combinatorics.block_types[type_index]
        self.whole = keras.layers.Dense(width, use_bias=False)
        self.event = keras.layers.Dense(width)
        self.shared = keras.layers.Dense(width, use_bias=False)
        self.roles = [keras.layers.Dense(width, use_bias=False) for _ in find_distinguishing_roles(self.block)]
        self.hidden = keras.layers.Dense(2 * width // 3, use_bias=False, activation="silu")
        self.score = keras.layers.Dense(len(combinatorics.list_patterns(type_index)), use_bias=False)

    def call(self, embeddings: dict[int, Array], set_features: Array, event: Array, tables: IndexTables) -> Array:
        subset_size = min(self.block.size, 2)
        total = self.whole(set_features) + self.event(event)
        total += tables.sum_within_sets(self.shared(embeddings[subset_size]), subset_size, self.block.size)
        total = ops.expand_dims(total, 0)
        for projection, orbit in zip(self.roles, find_distinguishing_roles(self.block), strict=True):
            projected = projection(embeddings[len(orbit[0])])
            for positions in tables.get_positions(self.type_index, orbit):
                total = tables.gather_subsets(projected, self.block.size, positions) + total
        return self.score(self.hidden(ops.silu(total)))
