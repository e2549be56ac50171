"""Converts a traced model to an ONNX graph with the interface's names and pinned versions."""

import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import BufferingHandler
from typing import Any
from unittest import mock

import onnx
import tensorflow as tf
from tf2onnx.optimizer import _get_optimizers, optimize_graph
from tf2onnx.optimizer.reshape_optimizer import ReshapeOptimizer
from tf2onnx.tfonnx import process_tf_graph

from export.convert.endpoint import Endpoint
from export.convert.lowering import build_handlers
from export.convert.simplify import simplify_graph
from export.graph.interface import Interface
from jetwright.errors import ExportError

IR_VERSION = 8  # the newest that ONNX Runtime 1.10 loads
RANDOM_OPERATORS = {"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Multinomial"}


def to_onnx(endpoint: Endpoint, interface: Interface, opset: int) -> onnx.ModelProto:
    tensor_names = endpoint.tensor_names
    input_count = len(endpoint.inputs)
    with _collect_errors() as records:
        graph_def = endpoint.freeze_graph()
        tables = endpoint.export_lookup_tables()
        with tf.Graph().as_default() as tf_graph:
            tf.graph_util.import_graph_def(graph_def, name="")
            graph = process_tf_graph(
                tf_graph,
                continue_on_error=True,
                opset=opset,
                custom_op_handlers=build_handlers(tables),
                custom_rewriter=[simplify_graph],
                input_names=list(tensor_names)[:input_count],
                output_names=list(tensor_names)[input_count:],
                tensors_to_rename=tensor_names,
            )
        model = optimize_graph(graph, optimizers=_select_optimizers(graph)).make_model(interface.name)
    operators = {node.op_type for graph in _iter_graphs(model.graph) for node in graph.node}
    if missing := sorted(name for name in operators if not onnx.defs.has(name, opset) or name in RANDOM_OPERATORS):
        errors = [str(record.exc_info[1]) if record.exc_info else record.getMessage() for record in records]
        causes = [error for error in errors if "is not supported" not in error and "Unsupported ops" not in error]
        detail = f" ({causes[0]})" if causes else ""
        raise ExportError(f"ONNX opset {opset} has no deterministic equivalent of {', '.join(missing)}{detail}.")
    if opset >= 14:
        _allow_empty_axes(model.graph)
    _name_ports(model.graph, endpoint, interface)
    model.ir_version = IR_VERSION
    del model.opset_import[:]
    model.opset_import.add(domain="", version=opset)
    return model


class _InternalReshapeOptimizer(ReshapeOptimizer):
    """Skips a Reshape that is a graph output: tf2onnx would add an axis to it and lose the matching Squeeze."""

    def _optimize_reshape(self, node: Any, graph: Any) -> bool:
        return node.output[0] not in graph.outputs and super()._optimize_reshape(node, graph)


def _select_optimizers(graph: Any) -> dict[str, Any]:
    """Outside a convolutional network, converting a mean to a pooling only makes it fail on an empty axis."""
    optimizers = _get_optimizers() | {"reshape_optimizer": _InternalReshapeOptimizer}
    if not any(node.type == "Conv" for node in graph.get_nodes()):
        optimizers.pop("global_pool_optimizer", None)
    return optimizers


@contextmanager
def _collect_errors() -> Iterator[list[logging.LogRecord]]:
    """tf2onnx logs its failures and continues. Yield a list that collects their records."""
    collector = BufferingHandler(capacity=sys.maxsize)
    collector.setLevel(logging.ERROR)
    logger = logging.getLogger("tf2onnx")
    with mock.patch.multiple(logger, propagate=False, handlers=[*logger.handlers, collector]), ExitStack() as stack:
        stack.callback(tf.get_logger().setLevel, tf.get_logger().level)
        tf.get_logger().setLevel(logging.ERROR)  # its warnings are about collections that no export uses
        yield collector.buffer


def _iter_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _iter_graphs(attribute.g)


def _allow_empty_axes(root: onnx.GraphProto) -> None:
    """In a shape that TensorFlow computes, 0 is an empty axis. ONNX reads it as "unchanged" without `allowzero`.

    ONNX Runtime 1.10 rejects `allowzero` together with a -1, so it is set only for shapes that cannot contain one.
    """
    constants = {tensor.name: tensor for graph in _iter_graphs(root) for tensor in graph.initializer}
    nodes = [node for graph in _iter_graphs(root) for node in graph.node]
    producers = {output: node for node in nodes for output in node.output}

    @functools.cache
    def is_non_negative(name: str) -> bool:
        if name in constants:
            return bool((onnx.numpy_helper.to_array(constants[name]) >= 0).all())
        node = producers.get(name, onnx.NodeProto())
        if node.op_type in ("Cast", "Gather", "Identity", "ReduceProd", "Slice", "Squeeze", "Unsqueeze"):
            return is_non_negative(node.input[0])
        if node.op_type in ("Add", "Concat", "Max", "Mul"):
            return all(map(is_non_negative, node.input))
        return node.op_type == "Shape"

    for node in nodes:
        if node.op_type == "Reshape" and node.input[1] not in constants and is_non_negative(node.input[1]):
            del node.attribute[:]
            node.attribute.append(onnx.helper.make_attribute("allowzero", 1))


def _name_ports(root: onnx.GraphProto, endpoint: Endpoint, interface: Interface) -> None:
    """Rename and sort the graph's inputs and outputs as in `interface`, and name their dynamic axes."""
    tf_names = endpoint.tf_input_names + endpoint.tf_output_names
    ports = dict(zip(tf_names, interface.inputs + interface.outputs, strict=True))
    for values in (root.input, root.output):
        values.sort(key=lambda value: tf_names.index(value.name))
        for value in values:
            port = ports[value.name]
            for axis, (dimension, size) in enumerate(zip(value.type.tensor_type.shape.dim, port.shape, strict=False)):
                if size is not None:
                    dimension.dim_value = size
                else:
                    dimension.dim_param = "batch" if axis == 0 and values is root.input else f"{value.name}_{axis}"
    for graph in _iter_graphs(root):
        for value in [*graph.input, *graph.output, *graph.value_info, *graph.initializer]:
            value.name = ports[value.name].name if value.name in ports else value.name
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [ports[name].name if name in ports else name for name in names]
