"""A builder and a registry for lowerings, which replace one TensorFlow operation in tf2onnx's graph by ONNX nodes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import helper
from tf2onnx import handler, utils

type Lowering = Callable[..., str | Sequence[str] | None]
type LookupTables = Mapping[str, tuple[np.ndarray, np.ndarray]]  # each table's keys and values, by its placeholder
LOWERINGS: dict[str, Lowering] = {}


class Builder:
    """`op.Add(x, 1)` adds an ONNX node and returns its output's name.

    A Python number becomes a constant with the dtype of the operation's first input; an array retains its dtype.
    """

    def __init__(self, graph: Any, node: Any, tables: LookupTables) -> None:
        self.graph = graph
        self.node = node
        self.tables = tables

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        def add_node(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
            onnx_node = self.graph.make_node(op_type, names, attributes, outputs, op_name_scope=self.node.name)
            return onnx_node.output[0] if outputs == 1 else list(onnx_node.output)

        return add_node

    def _add_constant(self, value: Any) -> str:
        dtype = None if isinstance(value, np.ndarray | np.generic) else self.get_dtype(self.node.input[0])
        return str(self.graph.make_const(utils.make_name("constant"), np.asarray(value, dtype)).output[0])

    def get_dtype(self, tensor: str) -> np.dtype[Any]:
        return np.dtype(helper.tensor_dtype_to_np_dtype(self.graph.get_dtype(tensor)))

    def cast(self, tensor: str, dtype: Any) -> str:
        if self.get_dtype(tensor) == dtype:
            return tensor
        return str(self.Cast(tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))

    def get_producer(self, tensor: str) -> Any:
        return self.graph.get_node_by_output(tensor)

    def get_constant(self, tensor: str) -> np.ndarray | None:
        return get_constant_value(self.get_producer(tensor))

    def get_attribute(self, name: str, default: Any = None) -> Any:
        return self.node.get_attr_value(name, default)

    def get_length(self, tensor: str, axis: int) -> str:
        """Return the int64 length of `tensor` along `axis`; a constant if static, so that its dependents are folded."""
        shape = self.graph.get_shape(tensor)
        if shape is not None and shape[axis] >= 0:
            return self._add_constant(np.int64(shape[axis]))
        return str(self.Gather(self.Shape(tensor), np.int64(axis)))

    def sum_last_axis(self, tensor: str) -> str:
        return str(self.ReduceSum(tensor, to_int64(-1), keepdims=0))


def to_int64(*values: int) -> np.ndarray:
    return np.array(values, "int64")


def get_constant_value(node: Any) -> np.ndarray | None:
    return np.asarray(node.get_tensor_value(as_list=False)) if node is not None and node.is_const() else None


def register_lowering(*op_types: str) -> Callable[[Lowering], Lowering]:
    """Register `function(op, *inputs)`, which returns the outputs, or None to fall back to tf2onnx."""

    def register_function(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(op_types, function))
        return function

    return register_function


def _fall_back_to_tf2onnx(graph: Any, node: Any) -> None:
    handlers_by_opset = handler.tf_op.get_opsets()[""][: graph.opset + 1]
    candidates = [handlers[node.type] for handlers in handlers_by_opset if node.type in handlers]
    if not candidates:
        raise NotImplementedError(f"this use of {node.type} has no ONNX equivalent")
    convert_node, options = candidates[-1]
    tf_op_type = node.type
    node.type = options.get("onnx_op") or node.type
    convert_node(graph, node, **options | {"tf_op": tf_op_type})


def build_handlers(tables: LookupTables) -> dict[str, tuple[Callable[..., None], list[Any]]]:
    """Return every lowering in the format of tf2onnx's `custom_op_handlers`."""
    return {op_type: (partial(_lower_node, function, tables), []) for op_type, function in LOWERINGS.items()}


def _lower_node(function: Lowering, tables: LookupTables, graph: Any, node: Any, name: str, args: Any) -> None:
    op = Builder(graph, node, tables)
    results = function(op, *node.input)
    if results is None:
        _fall_back_to_tf2onnx(graph, node)
        return
    outputs = [(output, graph.get_shape(output), graph.get_dtype(output)) for output in node.output]
    values = [results] if isinstance(results, str) else results
    values = [op.cast(value, op.get_dtype(output)) for value, output in zip(values, node.output, strict=True)]
    graph.remove_node(node.name)
    for value, (output, shape, dtype) in zip(values, outputs, strict=True):
        graph.make_node("Identity", [value], outputs=[output], shapes=[shape], dtypes=[dtype])
