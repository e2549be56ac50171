"""The syntax of user-defined cuts. A cut is parsed and its tree is interpreted; it is never executed as code."""

import ast
import itertools
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

MAX_LENGTH = 2000
MAX_DEPTH = 100
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: lambda value: value,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
KEYWORDS = {"&&": "and", "&": "and", "||": "or", "|": "or", "!": "not", "~": "not"}
SYMBOL = re.compile(r"&&?|\|\|?|!(?!=)|~")
AS_BOOL = "as_bool"  # the identity on 0 and 1, and an error for any other value
BITWISE_HINT = (
    "&, | and ~ combine tests or 0/1 flags, and are not bitwise. Use bit(flags, k) to test the bit of value 2**k, "
    "or &&, || and ! to test for non-zero values"
)
REJECTED_PATTERNS = {
    # YAML folds lines before a cut is parsed, so the end of a comment cannot be determined.
    r"#|//|/\*": "#, // and /* are not allowed, since a comment could hide part of the cut. Move comments out of it",
    r"\^": "^ is ambiguous. Use ** for a power, != for an exclusive or, or bit(flags, k) to test a bit",
    r"<<|>>": "shifts are not supported. Use bit(flags, k) to test the bit of value 2**k",
    r"['\"]": "text cannot be compared, only numbers. Remove the quotes, or store the category as a numeric column",
    r"\[\s*-": "negative indices are not supported. Count objects from 0, or use min(…) or max(…)",
    r"(?<!\band)(?<!\bor)(?<!\bnot)(?<=[\w)\]])\s*\n\s*[-+]\S": (
        "a line that starts with a sign would be added to the previous line. Join the lines with an operator"
    ),
}


def parse_cut(text: str) -> ast.expr:
    """Parse the cut `text` into a tree in which &&, ||, !, &, | and ~ are Python's logical operators.

    Operands of &, | and ~ that are not tests are wrapped in `as_bool`. `ast.unparse` preserves the meaning.

    Raises:
        ValueError: If `text` is not an expression, exceeds a limit, or has more than one plausible meaning.
    """
    if len(text) > MAX_LENGTH:
        raise ValueError(f"longer than {MAX_LENGTH} characters")
    for pattern, message in REJECTED_PATTERNS.items():
        if re.search(pattern, text):
            raise ValueError(message)
    if text.count("(") != text.count(")"):
        raise ValueError("unbalanced parentheses. In a YAML list, put quotes around a cut that contains a comma")
    text = " ".join(text.split())
    # Both strings are padded equally, so that the offsets of a node also locate its original spelling.
    python_text = SYMBOL.sub(lambda match: f" {KEYWORDS[match[0]]:3} ", text).lstrip()
    padded_text = SYMBOL.sub(lambda match: f" {match[0]:3} ", text).lstrip().encode(errors="replace")
    try:
        tree = ast.parse(python_text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"not an expression ({getattr(error, 'msg', error)})") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    for node in list(ast.walk(tree)):
        match node:
            case ast.Name():  # Python applies Unicode normalisation to names; column names are not normalised
                node.id = padded_text[node.col_offset : node.end_col_offset].decode()
            case ast.UnaryOp(op=ast.Not()):
                _resolve_negation(node, padded_text)
            case ast.BoolOp():
                _resolve_connectives(node, padded_text)
    return tree


def _resolve_negation(node: ast.UnaryOp, text: bytes) -> None:
    """Reject `!a == b`, which is `(!a) == b` in C++ and `!(a == b)` with the precedence of `not`."""
    symbol = text[node.col_offset :].split()[0].decode()
    is_binary = isinstance(node.operand, ast.Compare | ast.BinOp)
    if symbol in KEYWORDS and is_binary and not _is_parenthesised(node.operand, text):
        raise ValueError(
            f"the operand of {symbol} is ambiguous. Add parentheses, as in {symbol}({ast.unparse(node.operand)})"
        )
    if symbol == "~":
        node.operand = _wrap_flag(node.operand)


def _resolve_connectives(node: ast.BoolOp, text: bytes) -> None:
    """Reject `a | b and c` and `not a & b`, in which C++ and Python evaluate the | or the & first."""
    if not all(map(find_variables, node.values)):
        raise ValueError(f"{ast.unparse(node)} has a constant operand. {BITWISE_HINT}")
    connectives = ["", *_list_connectives(node, text), ""]
    for index, operand in enumerate(node.values):
        if not {"&", "|"} & set(connectives[index : index + 2]):
            continue
        if not _is_parenthesised(operand, text):
            if isinstance(operand, ast.BoolOp) and set(_list_connectives(operand, text)) != {"&"}:
                raise ValueError("the precedence of | next to && or `and` is ambiguous. Add parentheses, or use ||")
            has_not = isinstance(operand, ast.UnaryOp) and text.startswith(b"not", operand.col_offset)
            if has_not and connectives[index + 1] in ("&", "|"):
                raise ValueError("the operand of `not` before & or | is ambiguous. Add parentheses, or use && and ||")
        node.values[index] = _wrap_flag(operand)


def _list_connectives(node: ast.BoolOp, text: bytes) -> list[str]:
    """Return the operators between the operands of `node`, as they are spelled in `text`."""
    pairs = itertools.pairwise(node.values)
    return [text[left.end_col_offset : right.col_offset].strip(b"() ").decode() for left, right in pairs]


def _is_parenthesised(node: ast.expr, text: bytes) -> bool:
    return text[: node.col_offset].rstrip().endswith(b"(") and text[node.end_col_offset :].lstrip().startswith(b")")


def _wrap_flag(node: ast.expr) -> ast.expr:
    """Return `node` if it is a test, and otherwise `as_bool(node)`."""
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Call(func=ast.Name("bit" | "any" | "all")):
            return node
    return ast.Call(ast.Name(AS_BOOL), [node])


def validate_flag(node: ast.expr, values: Any) -> None:
    """Raise `ValueError` unless the unmasked `values` of `node` are 0 or 1, where logical and bitwise agree."""
    values = np.ma.compressed(values)
    invalid_values = values[(values != 0) & (values != 1)]
    if len(invalid_values):
        raise ValueError(f"{ast.unparse(node)} has the value {invalid_values[0]}, but {BITWISE_HINT}")


def find_variables(tree: ast.expr) -> list[ast.Name]:
    functions = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]


def parse_bit_test(node: ast.expr) -> tuple[ast.expr, int] | None:
    """Return `flags` and `2**index` if `node` is `bit(flags, index)`, with an integer `index` (not a boolean)."""
    match node:
        case ast.Call(ast.Name("bit"), [flags, ast.Constant(index)], []) if type(index) is int and index < 63:
            return flags, 1 << index
    return None
