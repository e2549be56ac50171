"""The C++ wrapper over ONNX Runtime."""
