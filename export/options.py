"""The supported ONNX opsets."""

OPSETS = range(13, 19)
DEFAULT_OPSET = 15
