"""Einsum of two operands, the main operation of attention layers, as one MatMul."""

from math import prod

from export.convert.lowering.builder import Builder, register_lowering, to_int64


@register_lowering("Einsum")
def lower_einsum(op: Builder, *operands: str) -> str | None:
    """tf2onnx's lowering computes every shape in the graph, and fails on an empty axis."""
    equation = op.get_attribute("equation").decode()
    shapes = [op.graph.get_shape(operand) for operand in operands]
    if len(operands) != 2 or "." in equation or None in shapes:
        return None
    left, right, output = equation.replace("->", ",").split(",")
    batch = [axis for axis in output if axis in left and axis in right]
    summed = [axis for axis in left if axis in right and axis not in output]
    rows, columns = ([axis for axis in output if axis in axes and axis not in batch] for axes in (left, right))
    sizes = dict(zip(left, shapes[0], strict=True)) | {a: n for a, n in zip(right, shapes[1], strict=True) if n >= 0}
    is_matmul = len(left) == len(batch + rows + summed) and len(right) == len(batch + summed + columns)
    merged_axes = [axis for axes in (summed, columns) if len(axes) > 1 for axis in axes]
    if not (is_matmul and rows and summed and columns) or any(sizes.get(axis, -1) <= 0 for axis in merged_axes):
        return None
    if (len(summed) > 1 and len(columns) == 1 and sizes.get(columns[0], -1) <= 0) or (batch and len(rows) > 1):
        return None

    def transpose_axes(tensor: str, source_axes: str | list[str], target_axes: list[str]) -> str:
        permutation = [source_axes.index(axis) for axis in target_axes]
        return tensor if permutation == sorted(permutation) else op.Transpose(tensor, perm=permutation)

    def get_merged_size(axes: list[str]) -> int:
        return prod(sizes[axis] for axis in axes) if len(axes) > 1 or len(summed) > 1 else 0

    # In these shapes, 0 copies the size of the input's axis.
    left_matrix = transpose_axes(operands[0], left, batch + rows + summed)
    right_matrix = transpose_axes(operands[1], right, batch + summed + columns)
    if len(summed) > 1:
        left_matrix = op.Reshape(left_matrix, to_int64(*[0] * len(batch + rows), get_merged_size(summed)))
    if merged_axes:
        right_matrix = op.Reshape(right_matrix, to_int64(*[0] * len(batch), *map(get_merged_size, (summed, columns))))
    product = op.MatMul(left_matrix, right_matrix)
    if len(columns) > 1:
        product = op.Reshape(product, to_int64(*[0] * len(batch + rows), *(sizes[axis] for axis in columns)))
    return transpose_axes(product, batch + rows + columns, list(output))
