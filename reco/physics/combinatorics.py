"""Enumeration of the assignments of jets to a topology's products, up to symmetry.

A *block* is the unit that is scored: a particle, or a resonance that consists of entire particles. A block's
*candidate* is a set of jets and an *arrangement* of that set over its products. A *pattern* lists the matched blocks
of an event. Sets are ordered by their largest jet index, so the tables for n jets are prefixes of those for `max_jets`.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import comb, factorial, perm, prod

import numpy as np

from jetwright.arrays import Array
from jetwright.errors import InputError
from reco.physics.topology import Products, Topology

MAX_JETS = 20
MAX_SCORED_CANDIDATES = 140_000
MAX_COMBINATIONS = 400_000  # up to this total over all patterns, every combination is enumerated
MAX_COMBINATIONS_WITH_BEAM = 10_000  # above that total, a pattern with more combinations than this uses beam search
MAX_BEAM_PATTERNS = 32
BEAM_WIDTH = 192
TRAINING_BEAM_WIDTH = 16

type Pattern = tuple[int, ...]  # the type index of each matched block, sorted


@cache
def list_jet_sets(jet_count: int, size: int) -> np.ndarray:
    """Return all subsets [sets, size] of `range(jet_count)`, ordered by their largest member."""
    jet_sets = sorted(itertools.combinations(range(jet_count), size), key=lambda members: members[::-1])
    return np.array(jet_sets, "int64").reshape(-1, size)


def rank_jet_sets(jet_sets: np.ndarray) -> np.ndarray:
    """Return the row of `list_jet_sets` for each of `jet_sets` [..., size], whose members may be in any order."""
    size = jet_sets.shape[-1]
    binomials = np.array([[comb(jet, position + 1) for position in range(size)] for jet in range(MAX_JETS)])
    return binomials[np.sort(jet_sets, axis=-1), np.arange(size)].sum(axis=-1)


@dataclass(frozen=True)
class BlockType:
    """Blocks that the symmetries map onto each other, and that therefore have the same scores."""

    instances: np.ndarray  # [blocks, size]: each block's products, in corresponding order
    symmetries: np.ndarray  # [permutations, size]: of the products within one block
    resonances: tuple[Products, ...]  # the subsets of a block that have a mass peak, including the block itself

    @property
    def size(self) -> int:
        return int(self.instances.shape[1])

    @property
    def arrangement_count(self) -> int:
        return factorial(self.size) // len(self.symmetries)

    def list_arrangements(self) -> tuple[np.ndarray, dict[Products, int]]:
        """Return each product's position in the sorted set [arrangements, size], and the row of every permutation."""
        rows: list[Products] = []
        row_indices: dict[Products, int] = {}
        for permutation in itertools.permutations(range(self.size)):
            if permutation not in row_indices:
                row_indices |= dict.fromkeys(map(tuple, np.array(permutation)[self.symmetries].tolist()), len(rows))
                rows.append(permutation)
        return np.array(rows), row_indices

    def compute_orbit(self, positions: Products) -> list[Products]:
        """Return the subsets of a block that its symmetries map `positions` onto."""
        return sorted({tuple(sorted(image)) for image in self.symmetries[:, positions].tolist()})


class Combinatorics:
    """The blocks, patterns and index tables of `topology`, for events of up to `max_jets` jets.

    If a `beam` width is set, every pattern of several blocks uses beam search.
    """

    def __init__(self, topology: Topology, max_jets: int, beam: int | None = None) -> None:
        self.topology = topology
        self.max_jets = max_jets
        self.beam = beam
        self.block_types: list[BlockType] = []
        self._block_lookup: dict[frozenset[int], tuple[int, Products]] = {}
        self._particles = [frozenset(topology.members[name]) for name in topology.particles]
        member_sets = set(map(frozenset, topology.members.values()))
        blocks = [members for members in member_sets if any(particle <= members for particle in self._particles)]
        self._blocks = sorted(blocks, key=lambda block: (-len(block), sorted(block)))
        for block in self._blocks:
            if block not in self._block_lookup:
                self._add_block_type(tuple(sorted(block)))
        masks = itertools.product([True, False], repeat=len(self._particles))
        patterns = dict.fromkeys(tuple(index for index, _ in self.find_matched_blocks(mask)) for mask in masks)
        self.patterns: list[Pattern] = [pattern for pattern in patterns if pattern]  # the first is the complete one

    def _add_block_type(self, block: Products) -> None:
        images = [tuple(image) for image in self.topology.compute_images(block).tolist()]
        instances: dict[frozenset[int], Products] = {}
        for image in images:
            instances.setdefault(frozenset(image), image)
        self._block_lookup |= {members: (len(self.block_types), image) for members, image in instances.items()}
        symmetries = [list(map(block.index, image)) for image in images if set(image) == set(block)]
        composites = [members for members in self.topology.composites.values() if set(members) <= set(block)]
        resonances = sorted({tuple(sorted(map(block.index, members))) for members in composites})
        self.block_types.append(BlockType(np.array(list(instances.values())), np.array(symmetries), tuple(resonances)))

    def find_matched_blocks(self, is_matched: tuple[bool, ...]) -> list[tuple[int, Products]]:
        """Return the type index and the products of the largest blocks in which every particle `is_matched`."""
        remaining = {product for particle in itertools.compress(self._particles, is_matched) for product in particle}
        blocks = []
        for block in self._blocks:
            if block <= remaining:
                remaining -= block
                blocks.append(self._block_lookup[block])
        return sorted(blocks)

    @property
    def complete_blocks(self) -> list[tuple[int, Products]]:
        return self.find_matched_blocks((True,) * len(self._particles))

    def list_patterns(self, type_index: int) -> list[Pattern]:
        """Return the patterns that contain a block type. Its candidates have one score for each."""
        return [pattern for pattern in self.patterns if type_index in pattern]

    def count_jets(self, pattern: Pattern) -> int:
        return sum(self.block_types[type_index].size for type_index in pattern)

    def list_combinations(self, pattern: Pattern) -> np.ndarray:
        """Return the disjoint jet sets [blocks, combinations] that fill `pattern`, as rows of `list_jet_sets`."""
        jet_sets = list_jet_sets(self.max_jets, self.count_jets(pattern))
        partitions = self._iter_partitions(pattern, tuple(range(jet_sets.shape[1])))
        return np.stack([rank_jet_sets(jet_sets[:, block]).ravel() for block in zip(*partitions, strict=True)])

    def _iter_partitions(self, pattern: Pattern, jets: Products, min_jet: int = 0) -> Iterator[tuple[Products, ...]]:
        """Yield each partition of `jets` into the blocks. Blocks of one type are ordered by their first jet."""
        if not pattern:
            yield ()
            return
        for block in itertools.combinations([jet for jet in jets if jet >= min_jet], self.block_types[pattern[0]].size):
            remaining = tuple(jet for jet in jets if jet not in block)
            for blocks in self._iter_partitions(pattern[1:], remaining, block[0] if pattern[1:2] == pattern[:1] else 0):
                yield (block, *blocks)

    def list_complete_arrangements(self) -> np.ndarray:
        """Return each product's position among the assigned jets [arrangements, products], in the decoder's form."""
        arrangements = [self.block_types[type_index].list_arrangements()[0] for type_index in self.patterns[0]]
        rows: list[np.ndarray] = []
        for partition in self._iter_partitions(self.patterns[0], tuple(range(len(self.topology.products)))):
            rows += map(np.concatenate, itertools.product(*map(np.take, partition, arrangements, strict=True)))
        return np.array(rows)[:, np.argsort([product for _, members in self.complete_blocks for product in members])]

    def count_combinations(self, pattern: Pattern, jet_count: int) -> int:
        symmetry_factor = prod(factorial(self.block_types[type_index].size) for type_index in pattern)
        symmetry_factor *= prod(factorial(pattern.count(type_index)) for type_index in set(pattern))
        return perm(jet_count, self.count_jets(pattern)) // symmetry_factor

    def can_enumerate(self, jet_count: int) -> bool:
        return sum(self.count_combinations(pattern, jet_count) for pattern in self.patterns) <= MAX_COMBINATIONS

    @cached_property
    def _max_enumerated(self) -> int:
        return 0 if self.beam else MAX_COMBINATIONS if self.can_enumerate(self.max_jets) else MAX_COMBINATIONS_WITH_BEAM

    def needs_beam(self, pattern: Pattern) -> bool:
        return len(pattern) > 1 and self.count_combinations(pattern, self.max_jets) > self._max_enumerated

    def list_candidates(self, type_index: int) -> np.ndarray:
        """Return the jet indices [sets * arrangements, size] of a block type's candidates."""
        arrangements = self.block_types[type_index].list_arrangements()[0]
        size = arrangements.shape[1]
        return np.asarray(list_jet_sets(self.max_jets, size)[:, arrangements].reshape(-1, size))

    def find_candidate_indices(self, type_index: int, jets: np.ndarray) -> np.ndarray:
        """Return the row of `list_candidates` that equals each row of `jets` [rows, size] up to symmetry."""
        block_type = self.block_types[type_index]
        row_indices = block_type.list_arrangements()[1]
        positions = jets.argsort(axis=1).argsort(axis=1)
        codes = positions @ MAX_JETS ** np.arange(block_type.size)
        _, unique_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
        arrangements = np.array([row_indices[tuple(row)] for row in positions[unique_rows].tolist()])[inverse]
        return np.asarray(rank_jet_sets(jets) * block_type.arrangement_count + arrangements)

    def to_candidate_ids(self, type_index: int, candidates: Array) -> Array:
        """Convert one block type's candidate indices to IDs that are unique across all block types."""
        return candidates * len(self.block_types) + type_index

    def list_particle_candidates(self, type_index: int) -> dict[Products, np.ndarray]:
        """Map each particle's positions within a block to its candidate ID in each of the block's candidates."""
        block = self.block_types[type_index].instances[0].tolist()
        candidate_ids = {}
        for particle in filter(set(block).issuperset, self._particles):
            particle_type, products = self._block_lookup[particle]
            positions = tuple(map(block.index, products))
            indices = self.find_candidate_indices(particle_type, self.list_candidates(type_index)[:, positions])
            candidate_ids[positions] = self.to_candidate_ids(particle_type, indices)
        return candidate_ids

    def count_candidates(self, jet_count: int) -> int:
        return sum(comb(jet_count, block_type.size) * block_type.arrangement_count for block_type in self.block_types)

    def estimate_cost(self, jet_count: int) -> int:
        """Return the computation for one event, in units of one candidate. A combination costs about 1/16."""
        combination_count = sum(
            TRAINING_BEAM_WIDTH * sum(comb(jet_count, self.block_types[type_index].size) for type_index in pattern[1:])
            if self.needs_beam(pattern)
            else self.count_combinations(pattern, jet_count)
            for pattern in self.patterns
        )
        return self.count_candidates(jet_count) + jet_count**2 + combination_count // 16

    def encode_labels(self, truth: np.ndarray) -> np.ndarray:
        """Convert `truth` [events, products] to each true candidate's score index [events, block types, blocks], or -1.

        The index is into a block type's flattened scores [sets, arrangements, patterns].
        """
        labels = np.full((len(truth), len(self.block_types), len(self._particles)), -1, "int32")
        is_matched = np.stack([(truth[:, list(particle)] >= 0).all(axis=1) for particle in self._particles], axis=1)
        bitmasks = is_matched @ (1 << np.arange(is_matched.shape[1]))
        for first_row in np.unique(bitmasks, return_index=True)[1]:
            event_mask = bitmasks == bitmasks[first_row]
            blocks = self.find_matched_blocks(tuple(is_matched[first_row]))
            pattern = tuple(type_index for type_index, _ in blocks)
            for block_index, (type_index, products) in enumerate(blocks):
                candidates = self.find_candidate_indices(type_index, truth[event_mask][:, products])
                patterns = self.list_patterns(type_index)
                labels[event_mask, type_index, block_index] = candidates * len(patterns) + patterns.index(pattern)
        return labels


def compute_jet_limit(topology: Topology) -> int:
    """Return the largest jet count for which the candidates of `topology` can be scored and combined."""
    combinatorics = Combinatorics(topology, MAX_JETS)
    for jet_count in range(MAX_JETS, len(topology.products) - 1, -1):
        can_combine = len(combinatorics.patterns) <= MAX_BEAM_PATTERNS or combinatorics.can_enumerate(jet_count)
        if can_combine and combinatorics.count_candidates(jet_count) <= MAX_SCORED_CANDIDATES:
            return jet_count
    raise InputError(
        f"Topology {topology.name}: too large (over {MAX_SCORED_CANDIDATES:,} candidates, or over {MAX_BEAM_PATTERNS} "
        "patterns of matched and unmatched particles). Declare its symmetries, or use fewer products or resonances."
    )
