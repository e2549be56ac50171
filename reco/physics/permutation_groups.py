"""Permutation groups, and their decomposition into the block swaps that a topology can declare."""

import itertools
from collections.abc import Iterable, Sequence

MAX_GROUP_ORDER = 50_000

type Permutation = tuple[int, ...]  # the image of each index
type Block = tuple[int, ...]


def generate_group(generators: Sequence[Permutation], degree: int) -> set[Permutation]:
    """Return all products of `generators`. Raises `ValueError` if there are more than `MAX_GROUP_ORDER`."""
    group: set[Permutation] = set()
    frontier = {tuple(range(degree))}
    while frontier:
        group |= frontier
        if len(group) > MAX_GROUP_ORDER:
            raise ValueError(f"the symmetries allow more than {MAX_GROUP_ORDER:,} reorderings; use fewer products")
        frontier = {tuple(element[index] for index in step) for element in frontier for step in generators} - group
    return group


def compose_cycles(cycles: Iterable[Sequence[int]], degree: int) -> Permutation:
    """Return the permutation that applies `cycles` from left to right, as SymPy does."""
    permutation = tuple(range(degree))
    for cycle in cycles:
        successors = dict(zip(cycle, [*cycle[1:], *cycle[:1]], strict=True))
        permutation = tuple(successors.get(index, index) for index in permutation)
    return permutation


def decompose_group(group: set[Permutation], degree: int) -> list[list[Block]] | None:
    """Return lists of interchangeable blocks whose swaps generate exactly `group`, or None if none are found.

    Smaller blocks come first. Two blocks are swapped element by element, and are either disjoint or nested.
    """

    def swap_blocks(first: Block, second: Block) -> Permutation:
        return compose_cycles(zip(first, second, strict=True), degree)

    def list_transpositions(permutation: Permutation) -> list[tuple[int, int]]:
        return [(index, image) for index, image in enumerate(permutation) if index < image]

    involutions = [element for element in group if [element[image] for image in element] == list(range(degree))]
    involutions.sort(key=lambda element: (len(list_transpositions(element)), list_transpositions(element)))
    families: list[list[Block]] = []
    generators: list[Permutation] = []
    subgroup = generate_group(generators, degree)
    for involution in involutions:
        if involution in subgroup:
            continue
        for block in itertools.product(*list_transpositions(involution)):
            images = sorted({tuple(element[index] for index in block) for element in group})
            members = {frozenset(image) for image in images}
            assigned = {frozenset(other) for family in families for other in family}
            if any(new & old not in (set(), new, old) for new in members for old in members | assigned):
                continue
            # A symmetric partner of `block` forms a separate family, so that both have the same structure.
            unassigned = set(members)
            for first in images:
                if frozenset(first) in unassigned:
                    unassigned.remove(frozenset(first))
                    families.append([first])
                    for second in images:
                        if frozenset(second) in unassigned and swap_blocks(first, second) in group:
                            unassigned.remove(frozenset(second))
                            families[-1].append(second)
                            generators.append(swap_blocks(first, second))
            subgroup = generate_group(generators, degree)
            break
    return [family for family in families if len(family) > 1] if subgroup == group else None
