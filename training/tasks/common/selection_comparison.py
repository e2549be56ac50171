"""Deciding whether one object selection can be reproduced from the output of another."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from jetwright.errors import InputError
from reco.io.schema.name_index import normalise_name
from reco.io.schema.object_resolver import PREFIXES
from reco.physics.expressions import find_variables, parse_cut
from reco.physics.naming import to_singular
from training.tasks.common.options import ObjectSelectionOptions

# Maps (expression, sign) to (bound, is_strict), for `sign * expression >= bound`; a larger value is a tighter cut.
# A condition of any other form has sign 0.
type Bounds = dict[tuple[str, int], tuple[float, bool]]

SIGNS = {ast.Gt: 1, ast.GtE: 1, ast.Lt: -1, ast.LtE: -1}
JET_PREFIX = "jet"


@dataclass(frozen=True)
class NormalisedSelection:
    """Cuts and overlap radii by collection prefix, independent of spelling, order and redundant bounds."""

    bounds: dict[str, Bounds]
    radii: dict[str, float]

    @classmethod
    def from_options(cls, options: ObjectSelectionOptions, collections: Iterable[str]) -> Self:
        """Normalise `options`, omitting the cuts and overlap removal that cannot affect `collections`."""
        prefixes = list(map(normalise_collection, collections))
        overlaps = options.overlap if options.overlap and JET_PREFIX in prefixes else {}
        radii = {normalise_collection(name): radius for name, radius in overlaps.items()}
        bounds: dict[str, Bounds] = {prefix: {} for prefix in [*prefixes, *radii]}
        for cut in options.select or []:
            prefix, tree = parse_object_cut(cut, bounds)
            if prefix:
                for key, bound in _iter_bounds(tree):
                    bounds[prefix][key] = max(bound, bounds[prefix].get(key, bound))
        return cls(bounds, radii)

    def describe_missing_objects(self, prepared: NormalisedSelection) -> str | None:
        """Describe the objects that pass this selection but that `prepared` removes, or return None if there are none.

        Conservative: a cut implies another only if they are equal, or bound the same expression by a constant.
        """
        for prefix, radius in prepared.radii.items():
            if self.radii.get(prefix, 0) < radius:
                return f"jets within ΔR {radius:g} of a {prefix}"
            if self.bounds[prefix] != prepared.bounds[prefix]:
                return f"jets that overlap a {prefix} selected by different cuts"
        for prefix, bounds in self.bounds.items():
            for key, bound in prepared.bounds.get(prefix, {}).items():
                if key not in bounds or bounds[key] < bound:
                    return f"{prefix} objects that fail its cuts"
        return None


def normalise_collection(name: str) -> str:
    """Map `Muon`, `muons` and `muon` to `muon`, the prefix of the collection's columns in a prepared file."""
    collection = next((key for key, aliases in PREFIXES.items() if normalise_name(name) in aliases), name)
    return to_singular(normalise_name(collection))


def parse_object_cut(cut: str, collections: Iterable[str]) -> tuple[str | None, ast.expr]:
    """Return the prefix of the collection that `cut` applies to, and its syntax tree with normalised field names.

    The prefix is None if the cut names none of `collections`. A bare field, such as `pt`, belongs to the jets.
    """
    try:
        tree = parse_cut(cut)
    except ValueError as error:
        raise InputError(f"--select {cut[:200]!r}: {error}. Correct the cut.") from None
    known_prefixes = set(map(normalise_collection, collections))
    prefix = None
    for variable in find_variables(tree):
        splits = [(variable.id[: match.start()], variable.id[match.end() :]) for match in re.finditer("_", variable.id)]
        for name, field in splits or [(JET_PREFIX, variable.id)]:
            if normalise_collection(name) in known_prefixes:
                prefix = normalise_collection(name)
                variable.id = normalise_name(field)
    return prefix, tree


def _iter_bounds(node: ast.expr) -> Iterator[tuple[tuple[str, int], tuple[float, bool]]]:
    """Yield an item of `Bounds` for each condition of the conjunction `node`."""
    match node:
        case ast.BoolOp(op=ast.And(), values=operands):
            yield from itertools.chain.from_iterable(map(_iter_bounds, operands))
        case ast.Compare(left=left, ops=[operator], comparators=[right]) if type(operator) in SIGNS:
            sign = SIGNS[type(operator)]
            is_strict = isinstance(operator, ast.Gt | ast.Lt)
            if (bound := _parse_number(right)) is not None:
                yield (ast.unparse(left), sign), (sign * bound, is_strict)
            elif (bound := _parse_number(left)) is not None:
                yield (ast.unparse(right), -sign), (-sign * bound, is_strict)
            else:
                yield (ast.unparse(node), 0), (0, False)
        case ast.Compare(left=left, ops=operators, comparators=operands) if len(operators) > 1:
            for operator, (first, second) in zip(operators, itertools.pairwise([left, *operands]), strict=True):
                yield from _iter_bounds(ast.Compare(first, [operator], [second]))
        case _:
            yield (ast.unparse(node), 0), (0, False)


def _parse_number(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
    return None
