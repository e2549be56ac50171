"""Writes the `cpp/` directory of a run: the wrapper, this model's header, a CMake target and a replay program."""

import logging
import re
from importlib import resources
from pathlib import Path

import jinja2
import numpy as np

from export.cpp.names import RESERVED, RESERVED_NAMESPACES
from export.cpp.ports import CPP_TYPES, build_cpp_inputs, build_cpp_outputs
from export.graph.interface import make_identifiers
from export.graph.parity import ParityReference, has_empty_axis, perturb_batch
from export.graph.runtime import OnnxModel
from jetwright.arrays import count_rows

log = logging.getLogger("jetwright")

EVENTS_PER_SAMPLE = 32
MAX_REPLAY_BYTES = 4_000_000
# Other releases of ONNX Runtime have different rounding errors.
REPLAY_TOLERANCE_FACTOR = 10


def write_cpp(directory: Path, model: OnnxModel, reference: ParityReference) -> None:
    interface = model.interface
    for port in interface.inputs + interface.outputs:
        if port.dtype not in CPP_TYPES or port.shape[:1] not in ((None,), (1,)):
            log.warning("No cpp/ is written: %s is not a numeric array that allows a batch size of 1.", port.name)
            return
    inputs = build_cpp_inputs(interface)
    outputs = build_cpp_outputs(interface)
    tolerances = {
        port.name: np.zeros(()) if port.indices else reference.compute_absolute_tolerance(port.name)
        for port in interface.outputs
    }
    namespace = make_identifiers([interface.name], RESERVED_NAMESPACES)[0]
    port_names = {name for port in inputs + outputs for name in (port.id, port.row_type, *port.column_ids)}
    context = {
        "namespace": namespace,
        "target": make_identifiers([interface.name], RESERVED | {"replayed"})[0],
        "declared_names": sorted({namespace, *port_names} - {"", "defined"}),  # `defined` cannot be a macro
        "digest": interface.digest,
        "inputs": inputs,
        "outputs": outputs,
        "arguments": [port for port in inputs if not port.hashed_input_id],
        "uniform_inputs": len({port.type for port in inputs}) == 1,
        "flat_outputs": len({port.type for port in outputs}) == 1 and all(port.layout != "tensor" for port in outputs),
        "relative_tolerance": reference.tolerance,
        "absolute_tolerances": [REPLAY_TOLERANCE_FACTOR * float(values.max()) for values in tolerances.values()],
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["comment"] = lambda text: re.sub(r"[^A-Za-z0-9 ./-]", "", text)
    directory.mkdir()
    (directory / "jetwright.h").write_bytes(resources.files(__name__).joinpath("templates/jetwright.h").read_bytes())
    for name in ("model.h", "replay.cc", "CMakeLists.txt"):
        (directory / name).write_text(environment.get_template(f"{name}.jinja").render(context), encoding="utf-8")
    (directory / "replay.bin").write_bytes(_serialise_events(model, reference, tolerances))


def _serialise_events(model: OnnxModel, reference: ParityReference, tolerances: dict[str, np.ndarray]) -> bytes:
    """Serialise single events with their outputs in Python, omitting those that are sensitive to rounding errors."""
    rng = np.random.default_rng(0)
    records: list[bytes] = []
    for row in range(EVENTS_PER_SAMPLE):
        for batch in reference.samples:
            event = {p.name: np.asarray(batch[p.name][row : row + 1], p.dtype) for p in model.interface.inputs}
            if not count_rows(event) or sum(map(len, records)) > MAX_REPLAY_BYTES:
                continue
            if reference.allow_empty_axis_errors and has_empty_axis(event):
                continue
            outputs = model(event)
            if not any(
                values.shape != outputs[name].shape
                or reference.find_mismatches(values, outputs[name], tolerances[name]).any()
                for name, values in model(perturb_batch(event, rng)).items()
            ):
                records.append(b"".join(map(_serialise_array, [*event.values(), *outputs.values()])))
    return np.int64(len(records)).tobytes() + b"".join(records)


def _serialise_array(values: np.ndarray) -> bytes:
    return np.array([values.ndim, *values.shape], "int64").tobytes() + values.tobytes()
