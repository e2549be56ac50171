"""Physics and networks. Independent of command lines, run directories and ONNX."""
