"""Exports a Keras model as ONNX, SavedModel and C++ with a parity check, and runs ONNX files. Has no physics code."""

import os

# TensorFlow reads these once, when it is first imported. Together they suppress its start-up logging.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

from export.api import export_model
from export.graph.interface import Port
from export.graph.runtime import OnnxModel
from jetwright.errors import ExportError

__all__ = ["ExportError", "OnnxModel", "Port", "export_model"]
