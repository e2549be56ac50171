"""Loads a saved model in Keras's safe mode."""

import importlib
import importlib.util
import inspect
import re
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from export.external.masks import read_keras_version, restore_masks
from export.keras2 import write_upgraded_copy
from jetwright.errors import ExportError


def load_model(path: Path, modules: Sequence[str]) -> keras.Model:
    custom_objects = {name: value for module in modules for name, value in _import_custom_objects(module).items()}
    try:
        with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Keras warns about how the model was defined
            keras_version = read_keras_version(path)
            is_keras2 = keras_version < (3,) and path.suffix.lower() != ".keras"
            load_path = write_upgraded_copy(path, Path(directory)) if is_keras2 else path
            model = keras.saving.load_model(load_path, custom_objects=custom_objects, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many exception types for an invalid file
        raise ExportError(f"{path}: Keras cannot load it in safe mode. {_describe_load_error(error)}") from error
    restore_masks(model, keras_version)
    return model


def _describe_load_error(error: BaseException) -> str:
    """Return the root cause, without Keras's dump of the config or its advice to disable safe mode."""
    while inner_error := error.__cause__ or error.__context__:
        error = inner_error
    message = re.split(r"Full object config|config=|Make sure|Please ensure|If you trust", str(error))[0]
    cause = " ".join(message.split())[:400]
    if "Lambda" in cause:
        return f"{cause} Rewrite the Lambda layer as a named function or a layer, and pass its module to --module."
    is_undefined = re.search(r"Unknown|Could not (locate|interpret)|cannot be imported", cause)
    return f"{cause} Pass the module that defines it to --module." if is_undefined else cause


def _import_custom_objects(name: str) -> dict[str, Any]:
    """Return the classes and functions of a module or .py file, whether or not they are registered with Keras."""
    try:
        if name.endswith(".py"):
            spec = importlib.util.spec_from_file_location(Path(name).stem, name)
            assert spec and spec.loader
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(name)
    except Exception as error:
        message = f"--module {name}: cannot be imported ({error}). Pass a module name or a .py file."
        raise ExportError(message) from error
    return {key: value for key, value in vars(module).items() if inspect.isclass(value) or inspect.isfunction(value)}
