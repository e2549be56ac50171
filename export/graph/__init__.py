"""An ONNX graph's interface, runtime and parity check."""
