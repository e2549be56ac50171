"""ONNX lowerings of the TensorFlow operations that tf2onnx lacks, or converts incorrectly or inefficiently."""

from export.convert.lowering import einsum, elementwise, indexing, resizing, windows
from export.convert.lowering.builder import build_handlers

__all__ = ["build_handlers", "einsum", "elementwise", "indexing", "resizing", "windows"]
