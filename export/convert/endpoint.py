"""A Keras model as one function from named arrays to named arrays, and its SavedModel and frozen graph."""

import functools
import keyword
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tf2onnx import tf_loader

from export.convert.lowering.builder import LookupTables
from export.graph.interface import Port, deduplicate_names, make_identifiers
from export.graph.parity import Runner
from jetwright.arrays import ArrayDict

type ModelFunction = Callable[[list[Any]], dict[str, Any]]
# C++ has no half-precision type, so such inputs and outputs are float32.
WIDENED_DTYPES = {"float16": "float32", "bfloat16": "float32"}


class Endpoint:
    """Traces `call`, which maps a list of tensors in the order of `inputs` to a dict of tensors."""

    def __init__(self, call: ModelFunction, inputs: Sequence[Port], *, nested_functions: bool = True) -> None:
        self.inputs = tuple(inputs)
        self.run_keras: Runner = functools.partial(evaluate_eagerly, call, self.inputs)
        # TensorFlow accepts only identifiers, and lowercases a signature's arguments. ONNX gets the original names.
        input_names = make_identifiers((port.name for port in inputs), reserved=[*keyword.kwlist, "self"])
        self.tf_input_names = input_names = deduplicate_names(input_names, key=str.lower)
        self.tf_output_names: list[str] = []
        self.outputs: tuple[Port, ...] = ()
        self.signature = [tf.TensorSpec(p.shape, p.dtype, name) for p, name in zip(inputs, input_names, strict=True)]

        def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            outputs = _compute_outputs(call, tensors)
            self.tf_output_names = make_identifiers(outputs, reserved=input_names)
            self.outputs = tuple(Port(name, _get_shape(value), value.dtype.name) for name, value in outputs.items())
            return dict(zip(self.tf_output_names, outputs.values(), strict=True))

        to_tf_function = tf.function(input_signature=self.signature, autograph=False)
        self.function = to_tf_function(serve)
        # Nested functions stay compiled in the SavedModel, as some need that on a CPU. The other formats inline them.
        # A nested `tf.function(jit_compile=True)` would otherwise remain one opaque call node.
        with ExitStack() as stack:
            stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
            self.traced = (to_tf_function(serve) if nested_functions else self.function).get_concrete_function()

    def _name_outputs(self, values: Sequence[Any]) -> ArrayDict:
        return {port.name: np.asarray(value) for port, value in zip(self.outputs, values, strict=True)}

    def write_saved_model(self, model: keras.Model, path: Path) -> Runner:
        """Write a SavedModel, and return its reloaded `serving_default`."""
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", self.function)
        archive.write_out(str(path), verbose=False)
        reloaded = tf.saved_model.load(str(path))

        def run_saved_model(batch: ArrayDict) -> ArrayDict:
            feed = dict(zip(self.tf_input_names, _to_tensors(self.inputs, batch), strict=True))
            outputs = reloaded.signatures["serving_default"](**feed)
            return self._name_outputs([outputs[name] for name in self.tf_output_names])

        return run_saved_model

    @property
    def tensor_names(self) -> dict[str, str]:
        """The traced graph's input and then output tensors, mapped to `tf_input_names` and `tf_output_names`."""
        outputs = dict(zip(sorted(self.tf_output_names), self.traced.outputs, strict=True))
        tensors = [*self.traced.inputs[: len(self.inputs)], *(outputs[name] for name in self.tf_output_names)]
        return dict(zip((tensor.name for tensor in tensors), self.tf_input_names + self.tf_output_names, strict=True))

    def export_lookup_tables(self) -> LookupTables:
        handles = {inner.name: outer for outer, inner in self.traced.graph.captures}
        tables = {}
        for op in self.traced.graph.get_operations():
            if op.type == "LookupTableFindV2" and (name := op.inputs[0].name) in handles:
                keys, values = tf.raw_ops.LookupTableExportV2(
                    table_handle=handles[name], Tkeys=op.get_attr("Tin"), Tvalues=op.get_attr("Tout")
                )
                tables[name] = (keys.numpy(), values.numpy())
        return tables

    def freeze_graph(self) -> Any:
        """Return the traced graph as a GraphDef, with its weights as constants."""
        names = list(self.tensor_names)
        return tf_loader.from_function(self.traced, names[: len(self.inputs)], names[len(self.inputs) :])

    def write_frozen_graph(self, path: Path) -> Runner:
        """Write a GraphDef whose nodes are named as the inputs and outputs, and return it reloaded."""
        graph = self.freeze_graph()

        def rename_internal_node(reference: str) -> str:
            """Rename a node that has an output's name. `reference` is `node`, `node:index` or `^node`."""
            node_name, separator, index = reference.partition(":")
            is_conflict = node_name.lstrip("^") in self.tf_output_names
            return f"{node_name}.internal{separator}{index}" if is_conflict else reference

        for node in graph.node:
            node.name = rename_internal_node(node.name)
            node.input[:] = map(rename_internal_node, list(node.input))
        dtypes = {tensor.name: tensor.dtype for tensor in self.traced.outputs}
        for tensor, name in self.tensor_names.items():
            if tensor in dtypes:
                node = graph.node.add(name=name, op="Identity", input=[rename_internal_node(tensor)])
                node.attr["T"].type = dtypes[tensor].as_datatype_enum
        path.write_bytes(graph.SerializeToString())
        # A separate graph, because the eager context already has other functions named as this graph's loop bodies.
        with tf.Graph().as_default() as reloaded:
            tf.graph_util.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        session = tf.compat.v1.Session(graph=reloaded, config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))

        def run_frozen_graph(batch: ArrayDict) -> ArrayDict:
            feed = {f"{name}:0": batch[port.name] for name, port in zip(self.tf_input_names, self.inputs, strict=True)}
            return self._name_outputs(session.run([f"{name}:0" for name in self.tf_output_names], feed))

        return run_frozen_graph


def evaluate_eagerly(call: ModelFunction, inputs: Sequence[Port], batch: ArrayDict) -> ArrayDict:
    """Compute the reference outputs of the parity check, without tracing or conversion."""
    return {name: np.asarray(value) for name, value in _compute_outputs(call, _to_tensors(inputs, batch)).items()}


def _to_tensors(inputs: Sequence[Port], batch: ArrayDict) -> list[tf.Tensor]:
    return [tf.constant(batch[port.name], port.dtype) for port in inputs]


def _compute_outputs(call: ModelFunction, tensors: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
    outputs = {name: tf.convert_to_tensor(value) for name, value in call(list(tensors)).items()}
    return {name: tf.cast(value, WIDENED_DTYPES.get(value.dtype.name, value.dtype)) for name, value in outputs.items()}


def _get_shape(tensor: tf.Tensor) -> tuple[int | None, ...]:
    return (None,) if tensor.shape.rank is None else tuple(tensor.shape)
