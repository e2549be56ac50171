"""The exporter of every command: writes a Keras model in each format, and checks it on samples."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import keras
import onnx

from export.convert.devices import use_cpu_kernels
from export.convert.endpoint import Endpoint
from export.convert.to_onnx import to_onnx
from export.cpp.wrapper import write_cpp
from export.graph.fold_routing import build_fold_router
from export.graph.interface import DIGEST_KEY, METADATA_KEY, Interface
from export.graph.parity import ParityReference
from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict


@dataclasses.dataclass
class Exporter:
    """Every export is compared with Keras, and a mismatch raises `ExportError`."""

    model: keras.Layer
    endpoint: Endpoint
    interface: Interface
    reference: ParityReference
    opset: int
    checks: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    @use_cpu_kernels()
    def from_dict_model(
        cls, model: keras.Model, interface: Interface, samples: Sequence[ArrayDict], opset: int
    ) -> Self:
        """For a model written in `keras.ops` that accepts and returns dicts, keyed as `interface` describes.

        If the last input has a modulo, it selects one of `model.members`, which receive the other inputs.
        """
        endpoint = _trace_dict_model(model, interface)
        reference = ParityReference(endpoint.run_keras, samples, [endpoint.run_keras(batch) for batch in samples])
        return cls(model, endpoint, interface, reference, opset)

    def _convert_model(self) -> onnx.ModelProto:
        *inputs, fold = self.interface.inputs
        if not fold.modulo:
            return to_onnx(self.endpoint, self.interface, self.opset)
        interface = dataclasses.replace(self.interface, inputs=tuple(inputs))
        graphs = [to_onnx(_trace_dict_model(member, interface), interface, self.opset) for member in self.model.members]
        return build_fold_router(graphs, fold, self.interface.outputs)

    @use_cpu_kernels()
    def export_onnx(self) -> bytes:
        model = self._convert_model()
        onnx.helper.set_model_props(model, {METADATA_KEY: self.interface.to_json(), DIGEST_KEY: self.interface.digest})
        graph = model.SerializeToString()
        self.checks["onnx"] = self.reference.check_parity("ONNX Runtime", OnnxModel(graph))
        return graph

    @use_cpu_kernels()
    def write_artifacts(self, directory: Path, frozen_graph: bool) -> dict[str, Any]:
        """Write to `directory`, which the caller must remove on failure, and return the parity check results."""
        graph = self.export_onnx()
        run_saved_model = self.endpoint.write_saved_model(self.model, directory / "saved_model")
        self.checks["saved_model"] = self.reference.check_parity("The SavedModel", run_saved_model)
        if frozen_graph:
            run_frozen_graph = self.endpoint.write_frozen_graph(directory / "frozen_graph.pb")
            self.checks["frozen_graph"] = self.reference.check_parity("The frozen graph", run_frozen_graph)
        (directory / "model.onnx").write_bytes(graph)
        write_cpp(directory / "cpp", OnnxModel(graph), self.reference)
        return self.checks


def _trace_dict_model(model: keras.Model, interface: Interface) -> Endpoint:
    def call_model(tensors: list[Any]) -> dict[str, Any]:
        outputs = model(dict(zip((port.name for port in interface.inputs), tensors, strict=True)), training=False)
        return {port.name: outputs[port.name] for port in interface.outputs}

    return Endpoint(call_model, interface.inputs, nested_functions=False)
