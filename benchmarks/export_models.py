"""Export a zoo of Keras models with Jetwright and with `model.export(format="onnx")`, which is unmodified tf2onnx.

python -m benchmarks.export_models [NAME ...]
"""

import contextlib
import io
import logging
import statistics
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import export  # isort: skip  (suppresses TensorFlow's logging)
import keras
import onnxruntime

from benchmarks.timing import measure_microseconds
from export.convert.exporter import Exporter
from export.external.diagnosis import summarise_error
from export.external.preparation import prepare_export
from export.external.signature import Signature
from export.graph.runtime import open_session
from export.options import DEFAULT_OPSET
from jetwright.arrays import ArrayDict, take_rows
from tests.support.model_zoo import ZOO, build_model


def export_with_keras(model: keras.Model, exporter: Exporter, path: Path) -> tuple[str, bytes | None]:
    """Return the status of Keras's export under the parity check of `exporter`, and the graph if it passes."""
    signature = [Signature.from_model(model, [], ()).pack_inputs(exporter.endpoint.signature)]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            model(keras.tree.map_structure(lambda spec: exporter.reference.samples[0][spec.name], signature[0]))
            model.export(path, format="onnx", verbose=False, input_signature=signature, opset_version=DEFAULT_OPSET)
    except Exception:
        return "export error", None
    try:
        session = open_session(path.read_bytes())
    except Exception:
        return "load error", None

    def run_batch(batch: ArrayDict) -> ArrayDict:
        expected_names = [port.name for port in exporter.interface.outputs]
        outputs = session.run(None, build_feed(session, batch))
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names if set(names) == set(expected_names) else expected_names, outputs, strict=True))

    try:
        exporter.reference.check_parity("Keras's export", run_batch)
    except export.ExportError as error:
        return "runtime error" if " fails on " in str(error) else "incorrect outputs", None
    return "correct", path.read_bytes()


def build_feed(session: onnxruntime.InferenceSession, batch: ArrayDict) -> ArrayDict:
    names = [port.name for port in session.get_inputs()]
    return batch if set(names) == set(batch) else dict(zip(names, batch.values(), strict=True))


def measure_time_ratio(graph: bytes, baseline_graph: bytes, batch: ArrayDict) -> float:
    # Use new sessions: a session retains the memory plan of earlier shapes, which changes its speed.
    sessions = (open_session(graph), open_session(baseline_graph))
    calls = (partial(session.run, None, build_feed(session, batch)) for session in sessions)
    duration, baseline_duration = measure_microseconds(*calls, round_count=31, seconds=0.004)
    return duration / baseline_duration


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    status_counts: Counter[str] = Counter()
    keras_status_counts: Counter[str] = Counter()
    ratios: list[float] = []
    print("| model | Jetwright | `model.export` | time ratio: one event | a batch |\n|---|---|---|---|---|")
    for name in names or ZOO:
        model = build_model(name)
        exporter = prepare_export(model, [], (), {}, DEFAULT_OPSET)
        with tempfile.TemporaryDirectory() as directory:
            try:
                export.export_model(model, Path(directory, "jetwright"))
                status = "correct"
                graph = Path(directory, "jetwright", "model.onnx").read_bytes()
            except export.ExportError as error:
                status = f"rejected: {summarise_error(error)}"
                graph = None
            keras_status, keras_graph = export_with_keras(model, exporter, Path(directory, "keras.onnx"))
        status_counts[status.partition(":")[0]] += 1
        keras_status_counts[keras_status] += 1
        timings = " | "
        if graph and keras_graph:
            batch = exporter.reference.samples[0]
            ratios += [measure_time_ratio(graph, keras_graph, inputs) for inputs in (take_rows(batch, slice(1)), batch)]
            timings = f"{ratios[-2]:.2f} | {ratios[-1]:.2f}"
        print(f"| {name} | {status} | {keras_status} | {timings} |", flush=True)
    print(f"\nJetwright: {dict(status_counts)}\nmodel.export: {dict(keras_status_counts)}")
    print(f"Time ratio: median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
