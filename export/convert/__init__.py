"""Converts a Keras model to ONNX and SavedModel, with a parity check."""
