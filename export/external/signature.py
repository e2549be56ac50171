"""Infers the input signature of a user's model, and maps flat named tensors to its nested structures."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np

from export.convert.endpoint import WIDENED_DTYPES
from export.external.sample_files import UserSample
from export.graph.interface import Port, deduplicate_names
from jetwright.arrays import ArrayDict
from jetwright.errors import ExportError

AUTOMATIC_NAME = re.compile(r"(keras_tensor|input_layer)(_\d+)?")


@dataclass(frozen=True)
class Signature:
    structure: Any  # the model's argument, with an index into `inputs` at each leaf
    inputs: tuple[Port, ...]

    @classmethod
    def from_model(cls, model: keras.Model, sample: UserSample, declared_ports: Sequence[Port]) -> Self:
        """Use the model's symbolic inputs or, if it is subclassed, `declared_ports`, `sample` or its build shapes."""
        if (inputs := _get_symbolic_inputs(model)) is None:
            inputs = _infer_inputs(model, sample, declared_ports)
        leaves = keras.tree.flatten(inputs)
        names = [
            leaf.name if leaf.name and not AUTOMATIC_NAME.fullmatch(leaf.name) else default_name
            for leaf, default_name in zip(leaves, _number_names("input", len(leaves)), strict=True)
        ]
        names = _name_leaves(inputs, names)
        overrides = {port.name: port for port in declared_ports}
        if set(overrides) <= set(names):
            ports: Sequence[Port] = [
                overrides.get(name) or Port(name, tuple(leaf.shape), WIDENED_DTYPES.get(leaf.dtype, leaf.dtype))
                for name, leaf in zip(names, leaves, strict=True)
            ]
        elif len(declared_ports) == len(names) and set(overrides).isdisjoint(names):
            ports = declared_ports
        else:
            raise ExportError(
                f"--shape: the model's inputs are {', '.join(names)}. Pass some of these, or rename all, in order."
            )
        return cls(keras.tree.pack_sequence_as(inputs, range(len(leaves))), tuple(ports))

    def pack_inputs(self, tensors: Sequence[Any]) -> Any:
        return keras.tree.map_structure(lambda index: tensors[index], self.structure)

    def name_outputs(self, model: keras.Model, outputs: Any) -> dict[str, Any]:
        """Name `outputs` by their dict keys, or else by the output layers' names, or else `output`."""
        leaves = keras.tree.flatten(outputs)
        names = [] if isinstance(model, keras.Sequential) else list(getattr(model, "output_names", None) or [])
        names = _name_leaves(outputs, names if len(names) == len(leaves) else _number_names("output", len(leaves)))
        return dict(zip(deduplicate_names(names, reserved=(port.name for port in self.inputs)), leaves, strict=True))

    def bind_sample(self, sample: UserSample) -> ArrayDict:
        """Return the arrays of `sample` by input name, validated and cast to the inputs' dtypes."""
        names = [port.name for port in self.inputs]
        if isinstance(sample, dict) and set(names) <= set(sample):
            sample = [sample[name] for name in names]
        elif isinstance(sample, dict) and len(sample) == len(names) == 1:
            sample = list(sample.values())
        if isinstance(sample, dict) or len(sample) != len(names):
            content = ", ".join(sample) if isinstance(sample, dict) else f"{len(sample)} array(s)"
            raise ExportError(f"The sample has {content}. Name its arrays as the model's inputs: {', '.join(names)}.")
        sample = [  # a table with one column also matches an input with one scalar per row
            values[:, 0] if len(port.shape) == 1 and values.shape[1:] == (1,) else values
            for port, values in zip(self.inputs, sample, strict=True)
        ]
        for port, values in zip(self.inputs, sample, strict=True):
            sizes = zip(values.shape[1:], port.shape[1:], strict=False)
            has_shape = values.ndim == len(port.shape) and all(expected in (None, size) for size, expected in sizes)
            if not has_shape or not 0 < len(values) == len(sample[0]):
                raise ExportError(
                    f"The sample's {port.name} has shape {values.shape}; expected {port.shape}, with the same "
                    "non-zero row count in each input."
                )
        try:
            return {port.name: values.astype(port.dtype) for port, values in zip(self.inputs, sample, strict=True)}
        except ValueError as error:
            raise ExportError(f"The sample cannot be cast to the dtypes of the model's inputs: {error}") from None


def _number_names(stem: str, count: int) -> list[str]:
    return [f"{stem}_{index}" for index in range(count)] if count > 1 else [stem]


def _name_leaves(structure: Any, default_names: Sequence[str]) -> list[str]:
    return [
        "_".join(map(str, path)) if any(isinstance(key, str) for key in path) else default_name
        for (path, _), default_name in zip(keras.tree.flatten_with_path(structure), default_names, strict=True)
    ]


def _get_symbolic_inputs(model: keras.Model) -> Any:
    if isinstance(model, keras.Sequential):
        tensors = model.inputs if model.built and hasattr(model, "inputs") else None
        # A model that was built by a call records that call's batch size, but accepts any.
        return tensors and keras.KerasTensor((None, *tensors[0].shape[1:]), tensors[0].dtype, name=tensors[0].name)
    return model.input if isinstance(model, keras.Function) else None


def _make_tensor(name: str, shape: Sequence[int | None], dtype: Any = "float32") -> keras.KerasTensor:
    dtype = np.dtype(dtype)
    return keras.KerasTensor((None, *shape[1:]), {"f": "float32", "i": "int32"}.get(dtype.kind, dtype.name), name=name)


def _infer_inputs(model: keras.Model, sample: UserSample, declared_ports: Sequence[Port]) -> Any:
    """A subclassed model records its build shapes, but neither the dtypes nor which axes are dynamic."""
    config = model.get_build_config() or {}
    shapes = config.get("input_shape") or next(iter(config.get("shapes_dict", {}).values()), None)
    if isinstance(sample, dict) and (isinstance(shapes, Mapping) or not shapes):
        names = [name for name in sample if not shapes or name in shapes]
        return {name: _make_tensor(name, sample[name].shape, sample[name].dtype) for name in names}
    if isinstance(shapes, Mapping):
        return {name: _make_tensor(name, shape) for name, shape in shapes.items()}
    if sample:
        if not isinstance(sample, dict):
            sample = dict(zip(_number_names("input", len(sample)), sample, strict=True))
        tensors = [_make_tensor(name, values.shape, values.dtype) for name, values in sample.items()]
    elif shapes:
        shapes = shapes if isinstance(shapes[0], list | tuple) else [shapes]
        tensors = list(map(_make_tensor, _number_names("input", len(shapes)), shapes, strict=True))
    elif declared_ports:
        tensors = [_make_tensor(port.name, port.shape, port.dtype) for port in declared_ports]
    else:
        raise ExportError(f"The model {model.name} does not record its inputs. Pass a sample to -i, or pass --shape.")
    return tensors if len(tensors) > 1 else tensors[0]
