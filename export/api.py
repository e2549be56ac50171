"""`export_model`, the public entry point. It imports Keras only after validating its arguments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from export.external.sample_files import read_sample
from export.external.scaler import read_scalers
from export.graph.interface import Interface, Port
from export.options import DEFAULT_OPSET, OPSETS
from jetwright.errors import ExportError
from jetwright.manifest import stage_directory, write_manifest

type PathLike = str | os.PathLike[str]


def export_model(
    model: Any,
    output: PathLike,
    *,
    sample: Any = None,
    inputs: Sequence[Port] = (),
    scaler: Any = None,
    modules: Sequence[str] = (),
    opset: int = DEFAULT_OPSET,
    frozen_graph: bool = False,
) -> Interface:
    """Write model.onnx, saved_model/, model.keras and cpp/ to the directory `output`, if they all match Keras.

    Args:
        model: A Keras model, or the path of a `.keras` or `.h5` file.
        output: The output directory. An earlier export there is renamed with a numeric suffix.
        sample: Inputs to check in addition to synthetic ones: an array, a list or dict of arrays, or a file.
        inputs: Ports that override or supply the model's input signature: dynamic axes, dtypes and column names.
        scaler: A fitted scikit-learn scaler, `{"mean": …, "width": …}`, or a JSON file of that; or a dict of these by
            input name. The graph then accepts unscaled values.
        modules: Python modules or files to import, which define the model's custom layers.
        opset: The ONNX opset, 13 to 18.
        frozen_graph: Also write frozen_graph.pb, for TensorFlow's C++ interface.

    Returns:
        The graph's inputs and outputs.

    Raises:
        ExportError: If the model cannot be converted or an export differs from Keras; the message names the layer.
            Nothing is written.
    """
    if opset not in OPSETS:
        raise ExportError(f"--opset {opset}: expected {OPSETS[0]} to {OPSETS[-1]}.")
    model_path = Path(model) if isinstance(model, str | os.PathLike) else None
    if model_path and not (model_path.is_file() and model_path.suffix.lower() in (".keras", ".h5", ".hdf5")):
        raise ExportError(f"{model_path}: no such .keras or .h5 file. Save the model with model.save('model.keras').")
    sample = read_sample(sample)
    scalers = read_scalers(scaler)
    with stage_directory(Path(output)) as directory:
        from export.convert.devices import use_cpu_kernels
        from export.external.loading import load_model
        from export.external.preparation import prepare_export, write_user_model

        with use_cpu_kernels():
            model = load_model(model_path, modules) if model_path else model
            exporter = prepare_export(model, sample, inputs, scalers, opset)
            write_user_model(model, exporter, directory, frozen_graph)
        write_manifest(directory, "export", model=str(model_path or model.name), opset=opset, checks=exporter.checks)
    return exporter.interface
