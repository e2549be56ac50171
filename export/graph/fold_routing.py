"""Combines the graphs of all folds, each in an `If` node that runs only if the batch has an event of that fold.

Converting the combined Keras model returns the same outputs, but TensorFlow loses the static shapes inside a branch,
which more than doubles the latency.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from export.graph.interface import Port


def build_fold_router(members: Sequence[onnx.ModelProto], fold: Port, outputs: Sequence[Port]) -> onnx.ModelProto:
    """All `members` must have the same inputs and float32 `outputs`. The input `fold` is appended."""
    nodes: list[onnx.NodeProto] = []

    def add_node(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"route/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def add_constant(value: Any, dtype: str = "int64") -> str:
        return add_node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    fold_indices = add_node("Mod", add_node("Cast", fold.name, to=TensorProto.INT64), add_constant(len(members)))
    previous_outputs = []
    for port in outputs:
        shape = add_node("Concat", add_node("Shape", fold_indices), add_constant(port.shape[1:]), axis=0)
        previous_outputs.append(add_node("Expand", add_constant(0, "float32"), shape))
    for index, member in enumerate(members):
        mask = add_node("Equal", fold_indices, add_constant(index))
        event_count = add_node("ReduceSum", add_node("Cast", mask, to=TensorProto.FLOAT))
        has_events = add_node("Cast", event_count, to=TensorProto.BOOL)
        output_names = [port.name if index == len(members) - 1 else f"route/{index}/{port.name}" for port in outputs]
        branch = _build_fold_branch(member.graph, f"fold{index}/", mask, previous_outputs, outputs)
        copies = [helper.make_node("Identity", [name], [f"skip{index}/{name}"]) for name in previous_outputs]
        bypass = helper.make_graph(copies, f"skip{index}", [], [_declare_float_tensor(n.output[0]) for n in copies])
        nodes.append(helper.make_node("If", [has_events], output_names, then_branch=branch, else_branch=bypass))
        previous_outputs = output_names
    template = members[0]
    inputs = [*template.graph.input, helper.make_tensor_value_info(fold.name, TensorProto.FLOAT, ["batch"])]
    graph = helper.make_graph(nodes, template.graph.name, inputs, template.graph.output)
    return helper.make_model(graph, opset_imports=template.opset_import, ir_version=template.ir_version)


def _build_fold_branch(
    member: onnx.GraphProto, prefix: str, mask: str, previous_outputs: list[str], outputs: Sequence[Port]
) -> onnx.GraphProto:
    """Build a graph that returns the outputs of `member` in the rows of `mask`, and `previous_outputs` elsewhere."""
    graph = compose.add_prefix_graph(member, prefix)
    nodes = [helper.make_node("Identity", [value.name], [prefix + value.name]) for value in member.input]
    nodes += graph.node
    for port, previous_output in zip(outputs, previous_outputs, strict=True):
        name = prefix + port.name
        shape = numpy_helper.from_array(np.array([-1, *[1] * len(port.shape[1:])]), f"{name}/shape")
        graph.initializer.append(shape)
        nodes.append(helper.make_node("Reshape", [mask, shape.name], [f"{name}/chosen"]))
        nodes.append(helper.make_node("Where", [f"{name}/chosen", name, previous_output], [f"{name}/merged"]))
    merged_outputs = [_declare_float_tensor(f"{prefix}{port.name}/merged") for port in outputs]
    return helper.make_graph(nodes, prefix, [], merged_outputs, graph.initializer)


def _declare_float_tensor(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
