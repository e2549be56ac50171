"""Removes the guard and reshape nodes that Keras adds around TensorFlow operations, which ONNX does not need.

The latency for one event is proportional to the node count. Each rule matches one node of tf2onnx's graph, before
conversion, and rewrites it only if the result is identical for every input.
"""

from typing import Any

import numpy as np

from export.convert.lowering.builder import get_constant_value


def _has_type(node: Any, op_type: str, *input_types: str | None) -> bool:
    """Return whether `node` has the type `op_type` and its first inputs have `input_types`. None matches any type."""
    if node is None or node.type != op_type:
        return False
    return all(_has_type(node.inputs[index], input_type) for index, input_type in enumerate(input_types) if input_type)


def _is_constant(node: Any, expected: Any) -> bool:
    value = get_constant_value(node)
    return value is not None and np.array_equal(value, expected)


def _is_length(graph: Any, node: Any, tensor: str, axis: int) -> bool:
    """Return whether `node` is the length of `tensor` along `axis`."""
    node = node.inputs[0] if _has_type(node, "Cast") else node
    if (shape := graph.get_shape(tensor)) is None:
        return False
    if _has_type(node, "StridedSlice", "Shape") and node.inputs[0].input[0] == tensor:
        axis %= len(shape)
        return any(_is_constant(node.inputs[1], [index]) for index in (axis, axis - len(shape)))
    return shape[axis] >= 0 and _is_constant(node, shape[axis])


def _is_negative(node: Any, producer: Any, tensor: str) -> bool:
    """Return whether `node` is `tensor < 0`, possibly constant-folded."""
    if (value := get_constant_value(producer)) is not None and _is_constant(node, value < 0):
        return True
    return _has_type(node, "Less") and node.input[0] == tensor and _is_constant(node.inputs[1], 0)


def _unwrap_negative_indices(graph: Any, node: Any) -> None:
    """`take` adds the length to negative indices, which ONNX's Gather supports natively."""
    if not _has_type(node, "GatherV2", None, "SelectV2") or node.get_attr_value("batch_dims", 0):
        return
    condition, wrapped_index, index_producer = node.inputs[1].inputs
    index = node.inputs[1].input[2]
    axis = get_constant_value(node.inputs[2])
    if axis is None or not _is_negative(condition, index_producer, index):
        return
    if _has_type(wrapped_index, "AddV2") and index in wrapped_index.input:
        length = wrapped_index.inputs[1 - list(wrapped_index.input).index(index)]
        if _is_length(graph, length, node.input[0], int(axis)):
            graph.replace_input(node, node.input[1], index, 1)


def _unflatten_matmul(graph: Any, node: Any) -> None:
    """A dense layer flattens its input, multiplies and restores the shape; ONNX's MatMul accepts any rank."""
    if not _has_type(node, "Reshape", "MatMul", "ConcatV2"):
        return
    matmul, output_shape = node.inputs
    leading_sizes = output_shape.inputs[0]
    if not (_has_type(matmul.inputs[0], "Reshape") and _has_type(leading_sizes, "GatherV2", "Shape")):
        return
    x = matmul.inputs[0].input[0]
    kernel = matmul.input[1]
    if (
        (input_shape := graph.get_shape(x)) is not None
        and (kernel_shape := graph.get_shape(kernel)) is not None
        and not (matmul.get_attr_value("transpose_a", 0) or matmul.get_attr_value("transpose_b", 0))
        and leading_sizes.inputs[0].input[0] == x
        and _is_constant(leading_sizes.inputs[1], np.arange(len(input_shape) - 1))
        and len(output_shape.input) == 3
        and _is_constant(output_shape.inputs[1], kernel_shape[1:])
    ):
        node.type = "BatchMatMulV2"
        graph.replace_inputs(node, [x, kernel])
        for name in ("Tshape", "T"):
            node.attr.pop(name, None)


def _remove_signed_zero_guard(graph: Any, node: Any) -> None:
    """`argmax` ranks -0 below +0 by their sign bits. ONNX has no bitcast, and returns the first, as NumPy does."""
    if not any(_has_type(node, op_type, "SelectV2") for op_type in ("ArgMax", "ArgMin")):
        return
    select = node.inputs[0]
    if _has_type(select.inputs[0], "LogicalAnd", "Equal", "Less"):
        is_zero, has_sign_bit = select.inputs[0].inputs
        if select.input[2] in is_zero.input and _has_type(has_sign_bit.inputs[0], "BitwiseAnd"):
            graph.replace_input(node, node.input[0], select.input[2], 0)


def simplify_graph(graph: Any, nodes: list[Any]) -> list[Any]:
    """A tf2onnx rewriter. tf2onnx deletes the unused nodes afterwards."""
    for node in list(nodes):
        for apply_rule in (_unwrap_negative_indices, _unflatten_matmul, _remove_signed_zero_guard):
            apply_rule(graph, node)
    return list(graph.get_nodes())
