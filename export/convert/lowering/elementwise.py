"""Elementwise operations."""

import numpy as np

from export.convert.lowering.builder import Builder, register_lowering, to_int64


@register_lowering("SelectV2", "Select")
def lower_select(op: Builder, condition: str, if_true: str, if_false: str) -> str:
    """tf2onnx multiplies and adds, which propagates a NaN or an infinity from the unselected branch."""
    rank = op.graph.get_rank(if_true)
    if op.node.type == "Select" and op.graph.get_rank(condition) == 1 and rank > 1:
        condition = op.Unsqueeze(condition, to_int64(*range(1, rank)))
    if op.get_dtype(if_true) == np.bool_:
        return op.Or(op.And(condition, if_true), op.And(op.Not(condition), if_false))
    if op.get_dtype(if_true).kind in "iu" and op.get_dtype(if_true).itemsize < 4:
        if_true = op.cast(if_true, "int32")
        if_false = op.cast(if_false, "int32")
    return op.Where(condition, if_true, if_false)


@register_lowering("Erfc")
def lower_erfc(op: Builder, x: str) -> str:
    return op.Sub(1, op.Erf(x))


@register_lowering("Erfinv")
def lower_erfinv(op: Builder, y: str) -> str:
    """Winitzki's approximation, then Newton's method on erf."""
    log = op.Log(op.Mul(op.Sub(1, y), op.Add(1, y)))
    centre = op.Add(2 / (np.pi * 0.147), op.Mul(log, 0.5))
    root = op.Sqrt(op.Sub(op.Mul(centre, centre), op.Div(log, 0.147)))
    x = estimate = op.Mul(op.Sign(y), op.Sqrt(op.Abs(op.Sub(root, centre))))
    for _ in range(2):
        x = op.Sub(x, op.Mul(op.Sub(op.Erf(x), y), op.Mul(op.Exp(op.Mul(x, x)), np.sqrt(np.pi).item() / 2)))
    return op.Where(op.Less(op.Abs(y), 0.99999), x, op.Where(op.Equal(op.Abs(y), 1), op.Mul(y, np.inf), estimate))


@register_lowering("Log1p")
def lower_log1p(op: Builder, x: str) -> str:
    """Goldberg's formula, which is accurate for a small x."""
    rounded = op.Sub(total := op.Add(x, 1), 1)
    log = op.Log(total)
    corrected = op.Where(op.Equal(rounded, x), log, op.Mul(log, op.Div(x, rounded)))
    return op.Where(op.Equal(rounded, 0), x, corrected)


@register_lowering("Expm1")
def lower_expm1(op: Builder, x: str) -> str:
    """tanh(x/2) (exp x + 1), which is accurate for a small x."""
    return op.Mul(op.Tanh(op.Mul(x, 0.5)), op.Add(op.Exp(x), 1))


@register_lowering("Lgamma")
def lower_lgamma(op: Builder, x: str) -> str:
    """Stirling's series at x + 6 with the recurrence relation, and the reflection formula for x < 0."""
    is_negative = op.Less(x, 0)
    z = op.Where(is_negative, op.Sub(1, x), x)
    shifted = op.Add(z, 6)
    series = op.Div(op.Sub(1 / 12, op.Div(1 / 360, op.Mul(shifted, shifted))), shifted)
    leading_terms = op.Sub(op.Mul(op.Sub(shifted, 0.5), op.Log(shifted)), shifted)
    value = op.Add(leading_terms, op.Add(series, np.log(2 * np.pi).item() / 2))
    for step in range(6):
        value = op.Sub(value, op.Log(op.Add(z, step)))
    sine = op.Abs(op.Sin(op.Mul(op.Sub(x, op.Round(x)), np.pi)))
    return op.Where(is_negative, op.Sub(op.Log(op.Div(np.pi, sine)), value), value)


@register_lowering("TruncateMod")
def lower_truncate_mod(op: Builder, x: str, y: str) -> str:
    return op.Mod(x, y, fmod=1)


@register_lowering("Cross")
def lower_cross(op: Builder, x: str, y: str) -> str:
    def multiply_components(x_indices: np.ndarray, y_indices: np.ndarray) -> str:
        return op.Mul(op.Gather(x, x_indices, axis=-1), op.Gather(y, y_indices, axis=-1))

    next_indices = to_int64(1, 2, 0)
    last_indices = to_int64(2, 0, 1)
    return op.Sub(multiply_components(next_indices, last_indices), multiply_components(last_indices, next_indices))


@register_lowering("Invert")
def lower_invert(op: Builder, x: str) -> str:
    return op.Sub(~np.zeros((), op.get_dtype(x)), x)


@register_lowering("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def lower_bitwise(op: Builder, x: str, y: str) -> str | None:
    """ONNX has these from opset 18. Before that, the bits are extracted by division."""
    sign_mask = np.iinfo("int32").min
    is_masked_bitcast = op.node.type == "BitwiseAnd" and op.get_producer(x).type == "Bitcast"
    if is_masked_bitcast and np.all(op.get_constant(y) == sign_mask):
        value = op.get_producer(x).input[0]  # Keras reads a float's sign bit with this pattern
        zero = np.float32(0)
        return op.Where(op.Or(op.Less(value, zero), op.Less(op.Reciprocal(value), zero)), sign_mask, 0)
    bit_count = 8 * op.get_dtype(x).itemsize
    if op.graph.opset >= 18 or bit_count > 32:
        return None
    powers = 2 ** np.arange(bit_count, dtype="int64")
    unsigned = (op.Mod(op.cast(operand, "int64"), np.int64(2**bit_count)) for operand in (x, y))
    columns = (op.Unsqueeze(operand, to_int64(-1)) for operand in unsigned)
    bits = (op.cast(op.Mod(op.Div(operand, powers), np.int64(2)), "bool") for operand in columns)
    combined = getattr(op, op.node.type.removeprefix("Bitwise"))(*bits)
    return op.sum_last_axis(op.Mul(op.cast(combined, "int64"), powers))


@register_lowering("Maximum")
def lower_clip(op: Builder, x: str, low: str) -> str | None:
    """TensorFlow clips with a minimum and a maximum; ONNX has one faster node for both."""
    min_node = op.get_producer(x)
    if min_node is None or min_node.type != "Min" or op.get_dtype(x) != "float32":
        return None
    lower = op.get_constant(low)
    upper = op.get_constant(min_node.input[1])
    if lower is None or upper is None or lower.ndim or upper.ndim or not lower <= upper:
        return None
    return op.Clip(min_node.input[0], lower, upper)
