"""Inference with an exported graph. Does not import TensorFlow."""

from pathlib import Path

import numpy as np
import onnxruntime

from export.graph.interface import METADATA_KEY, Interface
from jetwright.arrays import ArrayDict, count_rows
from jetwright.errors import ExportError


def open_session(graph: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures are raised as exceptions
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxModel:
    """An exported graph, which is called with a dict of arrays. Calls are thread-safe."""

    def __init__(self, graph: str | Path | bytes, *, threads: int = 1) -> None:
        try:
            self.session = open_session(graph if isinstance(graph, bytes) else Path(graph).read_bytes(), threads)
            self.interface = Interface.from_json(self.session.get_modelmeta().custom_metadata_map[METADATA_KEY])
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
            name = "the graph" if isinstance(graph, bytes) else graph
            raise ExportError(f"ONNX Runtime cannot load {name} as a Jetwright model: {error}") from error
        self._output_names = [port.name for port in self.interface.outputs]

    def __call__(self, inputs: ArrayDict) -> ArrayDict:
        feed = {port.name: np.asarray(inputs[port.name], port.dtype) for port in self.interface.inputs}
        if not count_rows(feed):  # older runtimes throw on an empty batch
            return self.allocate_outputs(0)
        return dict(zip(self._output_names, self.session.run(self._output_names, feed), strict=True))

    def allocate_outputs(self, row_count: int) -> ArrayDict:
        ports = self.interface.outputs
        return {port.name: np.zeros([row_count, *(size or 0 for size in port.shape[1:])], port.dtype) for port in ports}
