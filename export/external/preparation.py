"""Exports a model that Jetwright did not train."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from export.convert.devices import use_cpu_kernels
from export.convert.endpoint import Endpoint, ModelFunction, evaluate_eagerly
from export.convert.exporter import Exporter
from export.external.diagnosis import find_failing_layer, iter_operations, summarise_error
from export.external.masks import has_restored_masks
from export.external.sample_files import UserSample
from export.external.scaler import AffineScaler, Scalers
from export.external.signature import Signature
from export.external.synthetic_inputs import generate_batches
from export.graph.interface import Interface, Port
from export.graph.parity import RELATIVE_TOLERANCE, ParityReference, has_empty_axis
from jetwright.arrays import take_rows
from jetwright.errors import ExportError

log = logging.getLogger("jetwright")

HALF_PRECISION_TOLERANCE = 1e-2


def write_user_model(model: keras.Model, exporter: Exporter, directory: Path, frozen_graph: bool) -> None:
    try:
        exporter.write_artifacts(directory, frozen_graph)
    except Exception as error:  # tf2onnx and TensorFlow can raise any exception type
        raise _build_export_error(model, exporter.reference, exporter.opset, error) from error
    try:
        if has_restored_masks(model):
            raise ValueError("it would be loaded without the masks that it was trained with.")
        exporter.model.save(directory / "model.keras")
    except (NotImplementedError, TypeError, ValueError) as error:
        (directory / "model.keras").unlink(missing_ok=True)
        log.warning("No model.keras is written, because Keras cannot save this model: %s", summarise_error(error))


@use_cpu_kernels()
def prepare_export(
    model: keras.Model, sample: UserSample, declared_ports: Sequence[Port], scalers: Scalers, opset: int
) -> Exporter:
    if (backend := keras.backend.backend()) != "tensorflow" or not isinstance(model, keras.Model):
        raise ExportError(f"Expected a Keras 3 model on TensorFlow; received {type(model).__name__} on {backend}.")
    signature = Signature.from_model(model, sample, declared_ports)
    if names := [port.name for port in signature.inputs if port.dtype == "string"]:
        raise ExportError(f"In the model {model.name}, the input {names[0]} has dtype string. Inputs must be numeric.")
    input_scalers = _bind_scalers(scalers, signature.inputs)
    columns = {name: scaler.columns for name, scaler in input_scalers.items()}
    ports = [dataclasses.replace(port, columns=port.columns or columns.get(port.name, ())) for port in signature.inputs]
    scaling_layers = {name: _build_scaling_layer(scaler) for name, scaler in input_scalers.items()}

    def scale_inputs(tensors: Sequence[Any]) -> Any:
        pairs = zip((port.name for port in ports), tensors, strict=True)
        return signature.pack_inputs([scaling_layers[name](x) if name in scaling_layers else x for name, x in pairs])

    def call_model(tensors: Sequence[Any]) -> dict[str, Any]:
        return signature.name_outputs(model, model(scale_inputs(tensors), training=False))

    reference = _build_reference(model, call_model, signature, sample, input_scalers)
    try:
        endpoint = Endpoint(call_model, ports)
    except Exception as error:
        raise _build_export_error(model, reference, opset, error) from error
    interface = Interface(model.name, endpoint.inputs, endpoint.outputs)
    if not scaling_layers:
        return Exporter(model, endpoint, interface, reference, opset)
    pairs = zip(ports, endpoint.tf_input_names, strict=True)
    inputs = [keras.Input(batch_shape=port.shape, dtype=port.dtype, name=name) for port, name in pairs]
    scaled_model = keras.Model(signature.pack_inputs(inputs), model(scale_inputs(inputs)))
    return Exporter(scaled_model, endpoint, interface, reference, opset)


def _build_export_error(model: keras.Model, reference: ParityReference, opset: int, error: Exception) -> ExportError:
    cause = find_failing_layer(model, reference, opset) or f"call() cannot be exported: {summarise_error(error)}"
    return ExportError(f"In the model {model.name}, {cause} See docs/export.md for the supported layers.")


def _bind_scalers(scalers: Scalers, inputs: Sequence[Port]) -> dict[str, AffineScaler]:
    ports = {port.name: port for port in inputs}
    input_scalers = {name or inputs[0].name: scaler for name, scaler in scalers.items()}
    if (None in scalers and len(inputs) > 1) or not set(input_scalers) <= set(ports):
        raise ExportError(f"The model's inputs are {', '.join(ports)}. Pass the scalers as a mapping with these keys.")
    for name, scaler in input_scalers.items():
        port = ports[name]
        if (count := len(scaler.mean)) not in (1, port.shape[-1]) or not port.dtype.startswith("float"):
            raise ExportError(f"The scaler has {count} columns, but {name} is {port.dtype} of shape {port.shape}.")
    return input_scalers


def _build_scaling_layer(scaler: AffineScaler) -> Callable[[Any], Any]:
    """Subtracting first preserves the precision of a column whose mean is much larger than its width."""
    shift = keras.layers.Rescaling(1.0, (-scaler.mean).tolist())
    scale = keras.layers.Rescaling((1 / scaler.width).tolist())
    return lambda x: scale(shift(x))


def _build_reference(
    model: keras.Model, call: ModelFunction, signature: Signature, sample: UserSample, scalers: dict[str, AffineScaler]
) -> ParityReference:
    run_keras = functools.partial(evaluate_eagerly, call, signature.inputs)
    samples = []
    if sample:
        arrays = signature.bind_sample(sample)
        fixed_size = signature.inputs[0].shape[0]
        samples = [take_rows(arrays, slice(size)) for size in ([fixed_size] if fixed_size else [None, 1, 7])]
    try:
        expected_outputs = list(map(run_keras, samples))
    except Exception as error:
        raise ExportError(f"Keras cannot run {model.name} on the sample: {summarise_error(error)}") from error
    layers = [model, *iter_operations(model)]
    category_count = min((layer.input_dim for layer in layers if isinstance(layer, keras.layers.Embedding)), default=4)
    last_error = ""
    for batch in generate_batches(signature.inputs, scalers, category_count):
        try:
            outputs = run_keras(batch)
        except Exception as error:  # the model does not support this length or value
            last_error = f" ({summarise_error(error)})"
            continue
        # The mean and the maximum of an empty axis differ between runtimes.
        if not has_empty_axis(batch) or all(v.dtype.kind != "f" or np.isfinite(v).all() for v in outputs.values()):
            samples.append(batch)
            expected_outputs.append(outputs)
    for name in expected_outputs[0] if expected_outputs else ["output"]:
        if not any(outputs[name].dtype.kind != "f" or np.isfinite(outputs[name]).any() for outputs in expected_outputs):
            raise ExportError(
                f"Keras returns no finite {name} for any test input{last_error}, so parity cannot be checked. "
                "Pass sample inputs with -i."
            )
    is_half_precision = any(getattr(layer, "compute_dtype", "") in ("float16", "bfloat16") for layer in layers)
    tolerance = HALF_PRECISION_TOLERANCE if is_half_precision else RELATIVE_TOLERANCE
    return ParityReference(run_keras, samples, expected_outputs, tolerance, allow_empty_axis_errors=True)
