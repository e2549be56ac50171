"""Loading of Keras 2 `.h5` files: the model config is upgraded in a copy of the file, which Keras 3 can load."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

from jetwright.errors import ExportError

# Options that Keras 3 removed, each with the only value that matches Keras 3's behaviour, or None if any value does.
REMOVED_OPTIONS = {"time_major": False, **dict.fromkeys(("implementation", "query_shape", "key_shape", "value_shape"))}
UNUSED_OPTIONS = {  # by a substring of the layer's class name
    "Depthwise": ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint"),
    "Separable": ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint"),
    "Transpose": ("groups",),
    "SpatialDropout": ("trainable", "noise_shape"),
}
MATH_OPERATIONS = """abs add atan2 cos cosh divide equal exp greater greater_equal less less_equal log log1p logical_and
    logical_not logical_or maximum minimum multiply negative not_equal pow reduce_all reduce_any reduce_max
    reduce_mean reduce_min reduce_prod reduce_sum sigmoid sin sinh softplus sqrt square subtract tanh truediv"""
TOP_LEVEL_OPERATIONS = "cast clip_by_value concat expand_dims identity reshape split squeeze stack tile unstack where"
# The allowlist of operations, which a file refers to by name.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{f"math.{name}": getattr(tf.math, name) for name in MATH_OPERATIONS.split()},
    **{name: getattr(tf, name) for name in TOP_LEVEL_OPERATIONS.split()},
    **{f"nn.{name}": getattr(tf.nn, name) for name in ("elu", "gelu", "leaky_relu", "relu", "silu", "softmax")},
    "linalg.matmul": tf.linalg.matmul,
    "compat.v1.transpose": tf.compat.v1.transpose,
    "compat.v1.squeeze": tf.compat.v1.squeeze,
    "__operators__.add": lambda x, y, name=None: x + y,
    "__operators__.getitem": lambda x, slice_spec, var=None: x[_decode_slices(slice_spec)],
}


def _decode_slices(spec: Any) -> Any:
    if isinstance(spec, list | tuple):
        return tuple(map(_decode_slices, spec))
    if isinstance(spec, dict):
        return ... if spec.get("class_name") == "__ellipsis__" else slice(spec["start"], spec["stop"], spec["step"])
    return spec


@keras.saving.register_keras_serializable(package="jetwright")
class Keras2Operation(keras.layers.Layer):
    """A TensorFlow operation written between layers, such as `x + y`.

    `arguments` is JSON for its positional and keyword arguments, with `{"input": index}` instead of each tensor.
    """

    def __init__(self, function: str, arguments: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if function not in OPERATIONS:
            raise ValueError(f"The layer {self.name} uses tf.{function}, which is not a supported Keras 2 operation.")
        self.function = function
        self.arguments = arguments

    def call(self, inputs: list[Any]) -> Any:
        args, kwargs = json.loads(
            self.arguments, object_hook=lambda entry: inputs[entry["input"]] if set(entry) == {"input"} else entry
        )
        return OPERATIONS[self.function](*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"function": self.function, "arguments": self.arguments}


@keras.saving.register_keras_serializable(package="jetwright")
def keras2_hard_sigmoid(x: Any) -> Any:
    """The former default recurrent activation of LSTM and GRU. Keras 3's `hard_sigmoid` has the slope 1/6."""
    return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)


def write_upgraded_copy(path: Path, directory: Path) -> Path:
    copy_path = path.copy(directory / "model.h5")
    with h5py.File(copy_path, "r+") as file:
        if "model_config" not in file.attrs:
            raise ExportError("It has no model config, and may contain only weights. Save the model with model.save().")
        file.attrs["model_config"] = json.dumps(json.loads(file.attrs["model_config"], object_hook=_upgrade_entry))
    return copy_path


def _upgrade_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Called on every JSON object, innermost first."""
    match entry:
        case {"class_name": str(), "config": {"layers": list()} as config}:
            _upgrade_connections(config)
        case {"class_name": str(class_name), "config": dict(config)} if class_name in vars(keras.layers):
            _upgrade_layer(class_name, config)
    return entry


def _upgrade_layer(class_name: str, config: dict[str, Any]) -> None:
    name = config.get("name")
    unused_keys = [key for substring, keys in UNUSED_OPTIONS.items() if substring in class_name for key in keys]
    for key, supported_value in (REMOVED_OPTIONS | dict.fromkeys(unused_keys)).items():
        if config.pop(key, supported_value) != supported_value and supported_value is not None:
            raise ExportError(f"The layer {name} sets {key}, which Keras 3 does not support.")
    if config.get("score_mode") == "dot":  # the default, which Keras 3 would parse as the name of a function
        del config["score_mode"]
    for key in ("activation", "recurrent_activation"):
        if config.get(key) == "hard_sigmoid":
            config[key] = keras.saving.get_registered_name(keras2_hard_sigmoid)
    if isinstance(config.get("axis"), list) and len(config["axis"]) > 1:
        raise ExportError(f"The layer {name} has several axes, which Keras 3 cannot restore from an .h5 file.")


def _upgrade_connections(model: dict[str, Any]) -> None:
    """Keras 3 parses the legacy format of a call only if all its tensors are in the first argument."""
    class_names = {layer.get("name"): layer["class_name"] for layer in model["layers"]}
    connections = [model.get("output_layers"), *(layer.get("inbound_nodes") for layer in model["layers"])]
    # Keras 2 counted a nested model's construction as its call 0, which then has no reference.
    names_with_call_zero = {name for name, call_index, *_ in _iter_references(connections) if call_index <= 0}
    call_offsets = {
        name: int(class_name in ("Functional", "Model", "Sequential") and name not in names_with_call_zero)
        for name, class_name in class_names.items()
    }

    def upgrade_value(value: Any, tensors: list[dict[str, Any]] | None = None) -> Any:
        """If `tensors` is passed, each tensor is appended to it and replaced by `{"input": index}`."""
        if _is_reference(value) and value[0] in class_names:
            history = [value[0], value[1] - call_offsets[value[0]], value[2]]
            config = {"shape": [], "dtype": "float32", "keras_history": history}
            tensor = {"class_name": "__keras_tensor__", "config": config}
            if tensors is None:
                return tensor
            tensors.append(tensor)
            return {"input": len(tensors) - 1}
        if _is_reference(value) and value[0] == "_CONSTANT_VALUE":
            return value[2]
        if isinstance(value, dict):
            if value.get("class_name") == "__tuple__":
                return value["items"]
            return {key: upgrade_value(item, tensors) for key, item in value.items()}
        return [upgrade_value(item, tensors) for item in value] if isinstance(value, list) else value

    for layer in model["layers"]:
        for index, node in enumerate(layer.get("inbound_nodes", [])):
            first_reference = next(_iter_references(node))
            kwargs = first_reference[3] if len(first_reference) > 3 else {}
            if layer["class_name"] in ("TFOpLambda", "SlicingOpLambda"):
                tensors: list[dict[str, Any]] = []
                layer["config"]["arguments"] = json.dumps(upgrade_value([[node], kwargs], tensors))
                layer["class_name"] = keras.saving.get_registered_name(Keras2Operation)
                layer["inbound_nodes"][index] = {"args": [tensors], "kwargs": {}}
            else:
                argument = node[0] if isinstance(node, list) and len(node) == 1 else node
                layer["inbound_nodes"][index] = upgrade_value({"args": [argument], "kwargs": kwargs})
    for output in _iter_references(model.get("output_layers", [])):
        if class_names[output[0]] == "Sequential":  # Keras 3 corrects the index only for a functional model
            output[1] -= call_offsets[output[0]]


def _is_reference(value: Any) -> bool:
    """Return whether `value` is [layer name, call index, output index], optionally followed by keyword arguments."""
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)


def _iter_references(value: Any) -> Iterator[list[Any]]:
    if _is_reference(value):
        yield value
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_references(item)
