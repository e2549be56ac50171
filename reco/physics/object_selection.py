"""Object selection. The same formulas run on NumPy arrays and inside the graph; `xp` is the array library."""

import ast
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic

from jetwright.arrays import Array
from jetwright.errors import InputError
from reco.physics import expressions
from reco.physics.expressions import AS_BOOL, BITWISE_HINT, OPERATORS
from reco.physics.kinematics import MAX_PT, compute_delta_r, is_object
from reco.physics.naming import to_singular

FUNCTIONS = ("abs", "sqrt", "log")


class ObjectSelection(pydantic.BaseModel, extra="forbid", frozen=True):
    fields: dict[str, list[str]]  # of the graph's inputs. Fields that only the selection reads are last
    cuts: dict[str, str] = {}  # for a collection, an expression of its fields
    overlaps: dict[str, float] = {}  # a jet is removed within this ΔR of a selected object of the collection
    btag_threshold: float | None = None

    def apply_cuts(self, xp: Any, inputs: dict[str, Array]) -> dict[str, Array]:
        """Return `inputs` with each rejected object set to zero. No collection may have an empty axis."""
        masks = {}
        columns = {}
        for name in dict.fromkeys(["jets", *self.cuts, *self.overlaps]):
            masks[name] = is_object(xp, inputs[name])
            finite = xp.clip(xp.where(masks[name], inputs[name], 0.0), -MAX_PT, MAX_PT)
            columns[name] = dict(zip(self.fields[name], xp.split(finite, len(self.fields[name]), axis=-1), strict=True))
            if name in self.cuts:
                evaluator = _CutEvaluator(xp, columns[name], masks[name])
                with np.errstate(all="ignore"):
                    passes_cut = evaluator.evaluate_condition(expressions.parse_cut(self.cuts[name]))
                masks[name] = xp.logical_and(masks[name], passes_cut)
        for name, radius in self.overlaps.items():
            angles = (xp.transpose(columns[name][field], (0, 2, 1)) for field in ("eta", "phi"))
            delta_r = compute_delta_r(xp, columns["jets"]["eta"], columns["jets"]["phi"], *angles)
            delta_r = xp.where(xp.transpose(masks[name], (0, 2, 1)), delta_r, radius)  # [events, jets, objects]
            masks["jets"] = xp.logical_and(masks["jets"], xp.min(delta_r, axis=2, keepdims=True) >= radius)
        return inputs | {name: xp.where(mask, inputs[name], 0.0) for name, mask in masks.items()}

    def format_cuts(self) -> list[str]:
        """Return `cuts` in the syntax of `--select`."""
        trees = {name: expressions.parse_cut(text) for name, text in self.cuts.items()}
        for name, tree in trees.items():
            for node in expressions.find_variables(tree):
                node.id = f"{to_singular(name)}_{node.id}"
        return list(map(ast.unparse, trees.values()))

    def apply_btag_threshold(self, xp: Any, jets: Array) -> Array:
        """Set `btag` of the zero-padded `jets` to 1 where it is at least `btag_threshold`, and to 0 elsewhere."""
        if self.btag_threshold is None:
            return jets
        is_btag = np.equal(self.fields["jets"][: jets.shape[-1]], "btag")
        return xp.where(is_btag, xp.where(jets >= self.btag_threshold, xp.sign(jets[..., :1]), 0.0), jets)


@dataclass(frozen=True)
class _CutEvaluator:
    """Evaluates a cut for each object. Raises `ValueError` for syntax that an object cut does not support."""

    xp: Any
    columns: dict[str, Array]
    is_present: Array  # [events, objects, 1]; False for padding

    def evaluate_condition(self, node: ast.expr) -> Array:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self.xp.logical_not(self.evaluate_condition(operand))
            case ast.BoolOp(op, operands):
                combine = self.xp.logical_or if isinstance(op, ast.Or) else self.xp.logical_and
                return functools.reduce(combine, map(self.evaluate_condition, operands))
            case ast.Compare(left, ops, comparators) if all(type(op) in OPERATORS for op in ops):
                values = list(map(self.evaluate_number, [left, *comparators]))
                results = (OPERATORS[type(op)](*values[index : index + 2]) for index, op in enumerate(ops))
                return functools.reduce(self.xp.logical_and, results)
        return self.evaluate_number(node) != 0

    def evaluate_number(self, node: ast.expr) -> Array:
        if bit_test := expressions.parse_bit_test(node):
            return self.xp.floor(self.evaluate_number(bit_test[0]) / float(bit_test[1])) % 2.0
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name(name):
                return self.columns[name]
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self.evaluate_number(operand))
            case ast.BinOp(left, ast.Pow(), right):
                return self.xp.power(self.evaluate_number(left), self.evaluate_number(right))
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self.evaluate_number(left), self.evaluate_number(right))
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return getattr(self.xp, name)(self.evaluate_number(argument))
            case ast.Call(ast.Name(name), [argument], []) if name == AS_BOOL:
                flags = self.evaluate_number(argument)
                if self.xp is np:  # the reader validates every chunk; a graph cannot raise
                    try:
                        expressions.validate_flag(argument, np.where(self.is_present, flags, 0))
                    except ValueError as error:
                        raise InputError(f"--select: {error}.") from None
                return flags
            case ast.BoolOp():
                raise ValueError(f"{ast.unparse(node)} is a test, not a number. {BITWISE_HINT}")
        raise ValueError(f"{ast.unparse(node)} is not a per-object number. Functions: bit, {', '.join(FUNCTIONS)}")
