"""Every command, its Python function, and each type of graph from Python and C++, on small and large toy inputs.

python -m benchmarks.interfaces [CASE ...]     writes to runs/benchmarks/interfaces; requires `make consumers`

A large input is ten times the size of the samples in the other benchmarks. Python timings exclude imports.
"""

import importlib
import logging
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import untuned_inputs as toys
from benchmarks.commands import RUNS, compile_program, measure_command
from benchmarks.timing import measure_microseconds
from export import OnnxModel
from jetwright.arrays import ArrayDict

DIRECTORY = RUNS / "interfaces"
MAX_BATCH_SIZE = 256
MAX_BATCH_VALUES = 1 << 17
PRELOADED_MODULES = "training.engine.loop export.convert.exporter reco.models matplotlib.figure shap uproot".split()


class Case(NamedTuple):
    command: str
    generate: toys.ToyGenerator
    suffix: str
    row_counts: tuple[int, int]
    options: dict[str, Any] = {}  # noqa: RUF012

    def ensure_input(self, row_count: int) -> Path:
        path = DIRECTORY / f"{self.generate.__name__.removeprefix('make_')}_{row_count}{self.suffix}"
        if not path.exists():
            toys.write_toy(path, self.generate, row_count)
        return path


CASES = {
    "prepare": Case("prepare", toys.make_higgs_pairs, ".root", (2000, 1_200_000)),
    "reco": Case("reco", toys.make_higgs_pairs, ".root", (2000, 300_000)),
    "events": Case("classify", toys.make_higgs_pairs, ".root", (2000, 300_000)),
    "table": Case("classify", toys.make_table, ".csv", (2000, 1_000_000)),
    "images": Case("classify", toys.make_jet_images, ".h5", (2000, 240_000)),
    "anomaly": Case("anomaly", toys.make_spectrum, ".parquet", (20_000, 7_000_000), {"window": [1400, 1600]}),
    "autoencoder": Case("anomaly", toys.make_jet_images, ".h5", (2000, 240_000)),
    "search": Case("search", toys.make_spectrum, ".parquet", (20_000, 10_000_000)),
    "monitor": Case("monitor", toys.make_occupancy_maps, ".h5", (200, 10_000)),
}
# The case whose run is explained, the method, and the event counts.
EXPLANATIONS = {
    "shap_table": ("table", "shap", (100, 10_000)),
    "shap_reco": ("reco", "shap", (30, 3000)),
    "gradients": ("images", "gradients", (30, 3000)),
    "counterfactual": ("images", "counterfactual", (30, 3000)),
}


def time_command(
    label: str, command: str, function: str, inputs: Path, output: Path, *, in_python: bool = True, **options: Any
) -> None:
    """Print the time and memory of `command` and, if `in_python`, the time of `function`."""
    arguments: list[object] = ["-f", 0] if function == "apply" else []
    for name, value in options.items():
        arguments += [f"--{name.replace('_', '-')}", *np.ravel(value)]
    usage = measure_command(f"training.{command}", "-i", inputs, "-o", output, *arguments)
    line = f"{label:<40} command {usage.seconds:6.1f} s, {usage.gigabytes:.2f} GB"
    if in_python:
        call = getattr(importlib.import_module(f"training.{command}"), function)
        start_time = time.perf_counter()
        call(inputs=inputs, output=output, **options)
        line += f"; Python {time.perf_counter() - start_time:6.2f} s"
    print(line, flush=True)


def time_case(name: str) -> None:
    case = CASES[name]
    for row_count in case.row_counts:
        path = case.ensure_input(row_count)
        label = f"{name}, {row_count:,}"
        if case.command == "prepare":
            time_command(label, "prepare", "prepare", path, DIRECTORY / "prepared.parquet")
            continue
        # From Python, a long fit differs only by a few seconds of start-up, so only the small fit is repeated.
        is_small = row_count == case.row_counts[0]
        function = "search" if case.command == "search" else "fit"
        run = DIRECTORY / f"{name}_{row_count}"
        time_command(label, case.command, function, path, run, in_python=is_small, **case.options)
        if function == "fit":  # the small run was not trained on the large input
            predictions = DIRECTORY / "out.parquet"
            time_command(f"{label}, -f 0", case.command, "apply", path, get_small_run(name), predictions=predictions)
    if case.command not in ("prepare", "search"):
        time_graph(name, run, case.generate(20 * MAX_BATCH_SIZE, np.random.default_rng(0)))


def get_small_run(name: str) -> Path:
    return DIRECTORY / f"{name}_{CASES[name].row_counts[0]}"


def time_graph(name: str, run: Path, columns: ArrayDict) -> None:
    graph = OnnxModel(run / "model.onnx")
    (port,) = graph.interface.inputs
    if port.name == "jets":
        jets = np.stack([columns[f"jet_{field}"] for field in port.columns], axis=-1)
        values = jets[np.count_nonzero(jets[..., 0], axis=1) == 6, :6]
    else:
        values = columns["image"] if port.name == "image" else np.stack([columns[key] for key in port.columns], -1)
    runtime = max(Path(".conda").glob("onnxruntime-*"))
    with compile_program(Path(__file__).with_suffix(".cc"), run, runtime) as program:
        for batch_size in (1, min(MAX_BATCH_SIZE, MAX_BATCH_VALUES // values[0].size)):
            (batch := np.ascontiguousarray(values[:batch_size], "float32")).tofile(path := program.with_name("input"))
            python_latency = measure_microseconds(partial(graph, {port.name: batch}))[0] / batch_size
            cpp_latency = float(subprocess.check_output([program, run / "model.onnx", path, *map(str, batch.shape)]))
            label = f"{name}, graph in batches of {batch_size}"
            print(f"{label:<40} µs per event: Python {python_latency:.2f}, C++ {cpp_latency:.2f}", flush=True)


def time_explanation(name: str) -> None:
    case_name, method, event_counts = EXPLANATIONS[name]
    case = CASES[case_name]
    for count, row_count in zip(event_counts, case.row_counts, strict=True):
        options: dict[str, Any] = {"model": get_small_run(case_name), "method": method, "max_events": count}
        path = case.ensure_input(row_count)
        is_small = count == event_counts[0]
        time_command(f"{name}, {count:,}", "explain", "explain", path, DIRECTORY / name, in_python=is_small, **options)


def time_export() -> None:
    import keras

    from export import export_model

    for depth, width in ((2, 32), (20, 512)):
        layers = [keras.layers.Dense(width, activation="gelu") for _ in range(depth)]
        model = keras.Sequential([keras.Input((20,)), *layers, keras.layers.Dense(1)])
        model.save(path := DIRECTORY / "dense.keras")
        usage = measure_command("export", path, "-o", DIRECTORY / "export")
        label = f"export, {model.count_params():,} weights"
        line = f"{label:<40} command {usage.seconds:6.1f} s, {usage.gigabytes:.2f} GB"
        start_time = time.perf_counter()
        export_model(path, DIRECTORY / "export")
        print(f"{line}; Python {time.perf_counter() - start_time:6.2f} s", flush=True)


def main(*names: str) -> None:
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    logging.getLogger("jetwright").setLevel(logging.ERROR)
    for module in PRELOADED_MODULES:
        importlib.import_module(module)
    for name in names or [*CASES, *EXPLANATIONS, "export"]:
        if name == "export":
            time_export()
        else:
            (time_case if name in CASES else time_explanation)(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
