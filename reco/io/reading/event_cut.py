"""`--cut`, which selects events."""

import ast
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jetwright.errors import InputError, suggest_names
from reco.io.formats.source import Source
from reco.io.schema.name_index import NameIndex
from reco.physics.expressions import AS_BOOL, OPERATORS, find_variables, parse_bit_test, parse_cut, validate_flag

JET_COUNT = "njets"
ELEMENTWISE = {"abs": np.ma.abs, "sqrt": np.ma.sqrt, "log": np.ma.log}
REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "sum": lambda values: np.ma.filled(values * 1, 0).sum(axis=1),
    "any": lambda values: np.ma.filled(values != 0, False).any(axis=1),
    "all": lambda values: np.ma.filled(values != 0, True).all(axis=1),
    "min": lambda values: np.ma.min(values, axis=1),
    "max": lambda values: np.ma.max(values, axis=1),
}


class EventCut:
    """An expression such as `sum(Jet_pt > 30) >= 4 and Photon_pt[0] > 40`. A comparison with a missing value fails."""

    def __init__(self, *texts: str) -> None:
        """An event must pass each of `texts`."""
        trees = []
        for text in texts:
            self.text = text
            try:
                trees.append(parse_cut(text))
                _validate_chains(trees[-1])
            except ValueError as error:
                raise self._build_error(str(error)) from None
        self.text = texts[0] if len(texts) == 1 else " and ".join(f"({text})" for text in texts)
        self.tree = trees[0] if len(trees) == 1 else ast.BoolOp(ast.And(), trees)

    def _build_error(self, cause: str) -> InputError:
        return InputError(f"--cut {self.text[:200]!r}: {cause}. Example: 'njets >= 5 and sum(Jet_pt > 30) >= 4'.")

    def resolve_columns(self, source: Source) -> dict[str, list[str]]:
        """Return the columns of `source` for each variable in the expression."""
        name_index = NameIndex(source)
        columns = {}
        for name in (node.id for node in find_variables(self.tree) if node.id.lower() != JET_COUNT):
            column = name_index.find_column([name])
            columns[name] = [column] if column else list(name_index.find_series([name]).values())
            if not columns[name]:
                suggestion = suggest_names(name, source.columns)
                raise source.build_error(f"--cut names {name}, which is not a {source.column_term}. {suggestion}")
        return columns

    def compute_mask(self, columns: dict[str, np.ndarray], jet_counts: np.ndarray) -> np.ndarray:
        values = {name: _prepare_operand(column) for name, column in columns.items()}
        try:
            with np.errstate(all="ignore"):
                result = self._evaluate(self.tree, values, jet_counts)
        except InputError:
            raise
        except (ArithmeticError, TypeError, ValueError, RecursionError) as error:
            raise self._build_error(f"cannot be evaluated ({error})") from None
        if np.ndim(result) == 2:
            raise self._build_error("has one value per object, not per event; use any(…), all(…) or sum(…)")
        return np.broadcast_to(np.ma.filled(result != 0, False), len(jet_counts))

    def _evaluate(self, node: ast.expr, values: dict[str, Any], jet_counts: np.ndarray) -> Any:
        evaluate = functools.partial(self._evaluate, values=values, jet_counts=jet_counts)
        if bit_test := parse_bit_test(node):
            return evaluate(bit_test[0]) // bit_test[1] % 2
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Name(id=name):
                return values.get(name, jet_counts)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return np.ma.asarray(evaluate(operand)) == 0
            case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
                return OPERATORS[type(op)](evaluate(operand) * 1)
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                return np.ma.power(*_broadcast_operands(evaluate(left) * 1.0, evaluate(right) * 1))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](*_broadcast_operands(evaluate(left) * 1, evaluate(right) * 1))
            case ast.BoolOp(op=op, values=operands):
                return _apply_logical(list(map(evaluate, operands)), is_or=isinstance(op, ast.Or))
            case ast.Compare(left=left, ops=tests, comparators=rest) if all(type(test) in OPERATORS for test in tests):
                pairs = itertools.pairwise(_broadcast_operands(*map(evaluate, [left, *rest])))
                results = [OPERATORS[type(test)](*pair) for test, pair in zip(tests, pairs, strict=True)]
                return _apply_logical(results, is_or=False)
            case ast.Subscript(value=value, slice=ast.Constant(value=int() as index)) if not isinstance(index, bool):
                objects = self._validate_list(evaluate(value), node)
                return objects[:, index] if index < objects.shape[1] else np.ma.masked_all(len(objects))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name == AS_BOOL:
                flags = evaluate(argument)
                validate_flag(argument, flags)
                return flags
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in ELEMENTWISE:
                return ELEMENTWISE[name](evaluate(argument))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in REDUCTIONS:
                objects = self._validate_list(evaluate(argument), node)
                if name == "all":  # it skips absent objects, but fails where the test of a present one is undefined
                    objects = np.ma.masked_array(np.ma.filled(objects, 0), ~_find_present_objects(argument, values))
                return REDUCTIONS[name](objects)
        functions = ", ".join(["bit", *ELEMENTWISE, *REDUCTIONS])
        raise self._build_error(f"{ast.unparse(node)} is not allowed; the functions are {functions}")

    def _validate_list(self, values: Any, node: ast.expr) -> Any:
        if np.ndim(values) != 2:
            raise self._build_error(f"{ast.unparse(node)} requires a list per event")
        return values if values.shape[1] else np.ma.masked_all((len(values), 1))


def _validate_chains(tree: ast.expr) -> None:
    """Reject a chain such as `a > 1 == b > 2`, which differs between C++ and Python and is not a range."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            operator_types = set(map(type, node.ops))
            if not any(operator_types <= chain for chain in ({ast.Lt, ast.LtE}, {ast.Gt, ast.GtE}, {ast.Eq})):
                raise ValueError(f"the comparisons in {ast.unparse(node)} are ambiguous. Add parentheses or `and`")


def _find_present_objects(node: ast.AST, values: dict[str, Any]) -> Any:
    """Return the mask [events, objects] of the objects for which `node` is evaluated; False if it is per event."""
    match node:
        case ast.Name(id=name) if name in values and values[name].ndim == 2 and values[name].shape[1]:
            return ~np.ma.getmaskarray(values[name])
        case ast.Subscript():
            return np.False_
        case ast.Call(func=ast.Name(id=name)) if name in REDUCTIONS:
            return np.False_
    masks = (_find_present_objects(child, values) for child in ast.iter_child_nodes(node))
    return functools.reduce(operator.or_, masks, np.False_)


def _prepare_operand(column: np.ndarray) -> Any:
    """Mask NaN, and convert integers to a dtype that neither overflows nor rounds an event number."""
    if column.dtype.kind == "f":
        return np.ma.masked_where(np.isnan(column), column)
    return np.ma.asarray(column).astype(object if np.ma.filled(column, 0).max(initial=0).item() >= 2**63 else "int64")


def _broadcast_operands(*operands: Any) -> list[Any]:
    """Add an object axis to the per-event `operands`, if any operand is per object."""
    widths = {operand.shape[1] for operand in operands if np.ndim(operand) == 2}
    if len(widths) > 1:
        raise ValueError("it combines lists of different lengths; reduce one with an index, min(…) or max(…)")
    return [operand[:, None] if widths and np.ndim(operand) == 1 else operand for operand in operands]


def _apply_logical(operands: list[Any], *, is_or: bool) -> Any:
    """Apply three-valued `or` or `and`: a masked operand masks the result, unless another operand determines it."""
    operands = _broadcast_operands(*operands)
    masks = [np.ma.filled((np.ma.asarray(operand) != 0) == is_or, False) != 0 for operand in operands]
    is_determined = functools.reduce(operator.or_, masks)
    is_missing = functools.reduce(operator.or_, map(np.ma.getmaskarray, operands))
    return np.ma.masked_array(is_determined == is_or, is_missing & ~is_determined)
