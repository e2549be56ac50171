"""Identifies the layer that prevents a model from being exported."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from export.convert.endpoint import Endpoint
from export.convert.exporter import Exporter
from export.graph.interface import Interface, Port
from export.graph.parity import ParityReference

type RecordedCall = tuple[Any, tuple[Any, ...], dict[str, Any]]  # a layer or operation, and its arguments


def iter_operations(model: Any) -> Iterator[Any]:
    """Yield every layer and `keras.ops` operation in `model`, recursively, children first."""
    children = model.operations if isinstance(model, keras.Function) else [*getattr(model, "layers", ())]
    if isinstance(model, keras.Layer) and not children:
        attributes = keras.tree.flatten([value for name, value in vars(model).items() if not name.startswith("_")])
        children = [value for value in attributes if isinstance(value, keras.Layer)]
    for child in children:
        yield from iter_operations(child)
        yield child


def find_failing_layer(model: keras.Model, reference: ParityReference, opset: int) -> str | None:
    """Export each layer in isolation, with its recorded inputs, and describe the first one that fails."""
    for calls in _record_calls(model, reference):
        try:
            _export_in_isolation(calls, opset, reference.tolerance)
        except Exception as error:  # tracing can raise any exception type
            layer = calls[0][0]
            return f"the layer {layer.name} ({type(layer).__name__}) cannot be exported: {summarise_error(error)}"
    return None


def summarise_error(error: BaseException) -> str:
    """Return the last 600 characters of the message, on one line, without ANSI codes or Keras's argument list."""
    message = re.sub(r"\x1b\[[01]m", "", str(error)).split("Arguments received")[0]
    return " ".join(message.split())[-600:]


def _record_calls(model: keras.Model, reference: ParityReference) -> list[list[RecordedCall]]:
    """Return each operation's first call for each sample, in order of completion, so inner layers come first."""
    calls_by_id: dict[int, list[RecordedCall]] = {}
    first_calls: dict[int, RecordedCall] = {}  # of the current sample

    def wrap_call(operation: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def record_call(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            if tf.executing_eagerly():
                first_calls.setdefault(id(operation), (operation, args, kwargs))
            return result

        return record_call

    with ExitStack() as stack:
        for operation in {id(operation): operation for operation in iter_operations(model)}.values():
            stack.enter_context(mock.patch.object(operation, "call", wrap_call(operation, operation.call)))
        for batch in reference.samples:
            first_calls.clear()
            reference.run_keras(batch)
            for operation_id, call in first_calls.items():
                calls_by_id.setdefault(operation_id, []).append(call)
    return list(calls_by_id.values())


def _export_in_isolation(calls: list[RecordedCall], opset: int, tolerance: float) -> None:
    layer, *arguments = calls[0]
    leaves = keras.tree.flatten(arguments)
    tensor_indices = {f"x{index}": index for index, leaf in enumerate(leaves) if tf.is_tensor(leaf)}
    if not tensor_indices:
        return
    samples = [
        {name: np.asarray(keras.tree.flatten(call[1:])[index]) for name, index in tensor_indices.items()}
        for call in calls
    ]
    ports = []
    for name, index in tensor_indices.items():
        sizes_by_axis = zip(*(sample[name].shape for sample in samples), strict=True)
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in sizes_by_axis)
        ports.append(Port(name, shape, tf.as_dtype(leaves[index].dtype).name))

    def call_layer(tensors: list[Any]) -> dict[str, Any]:
        leaves_by_index = dict(enumerate(leaves)) | dict(zip(tensor_indices.values(), tensors, strict=True))
        args, kwargs = keras.tree.pack_sequence_as(arguments, list(leaves_by_index.values()))
        outputs = keras.tree.flatten(layer.call(*args, **kwargs))
        return {f"output_{index}": value for index, value in enumerate(outputs) if value is not None}

    endpoint = Endpoint(call_layer, ports)
    expected_outputs = list(map(endpoint.run_keras, samples))
    reference = ParityReference(endpoint.run_keras, samples, expected_outputs, tolerance, allow_empty_axis_errors=True)
    Exporter(layer, endpoint, Interface(layer.name, endpoint.inputs, endpoint.outputs), reference, opset).export_onnx()
