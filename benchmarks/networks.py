"""Every assignment network on every built-in topology: efficiency, training time and latency.

python -m benchmarks.networks [DATA_DIRECTORY [TOPOLOGY or NETWORK ...]]     writes to runs/benchmarks
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.commands import RUNS, get_data_directory, measure_command, print_result, read_json
from benchmarks.samples import read_sample
from benchmarks.timing import measure_microseconds
from export.graph.runtime import OnnxModel
from reco.assignment.networks import NETWORKS
from reco.events.container import Events, trim_padding
from training.report.formatting import format_percent

# The training file, the separate test file if any, and the jet count of the timed events.
SAMPLES = {
    "ttbar": ("ttbar_train.h5", "ttbar_test.h5", 7),
    "hh_wwgg": ("hh.root", None, 5),
    "trijet_pair": ("trijet.root", None, 7),
}


def measure_latency(run: Path, events: Events, jet_count: int) -> tuple[float, float]:
    """Return the microseconds per event at batch sizes 1 and 256."""
    session = OnnxModel(run / "model.onnx").session
    inputs = events[events.count_jets() == jet_count].inputs
    feeds = [{key: np.ascontiguousarray(trim_padding(inputs[key][:size])) for key in inputs} for size in (1, 256)]
    single, batched = measure_microseconds(*(partial(session.run, None, feed) for feed in feeds), round_count=7)
    return single, batched / 256


def main(data_directory: Path, names: list[str]) -> None:
    print("| topology | network | efficiency | fit, s | epochs | µs, one event | µs in batches | AUC of the scores |")
    for topology in [name for name in SAMPLES if name in names] or SAMPLES:
        training_file, test_file, jet_count = SAMPLES[topology]
        events = read_sample(path := data_directory / training_file, topology)
        for network in [name for name in NETWORKS if name in names] or NETWORKS:
            run = RUNS / f"{topology}_{network}"
            measure_command("training.reco", "-i", path, "-t", topology, "--network", network, "-o", run)
            metrics = read_json(run / "metrics.json")
            epochs = len(metrics["history"].get("validation", []))
            if test_file:
                arguments = ("-i", data_directory / test_file, "-f", 0, "-o", run, "--predictions", RUNS / "test.csv")
                measure_command("training.reco", *arguments)
                metrics = read_json(RUNS / "test.metrics.json")
            single, batched = measure_latency(run, events, jet_count)
            aucs = ", ".join(f"{group} {auc:.3f}" for group, auc in metrics.get("score_auc", {}).items())
            efficiency = format_percent(metrics["efficiency"]["all"])
            costs = f"{read_json(run / 'run.json')['fit_seconds']:.0f} | {epochs} | {single:.0f} | {batched:.1f}"
            print(f"| {topology} | {network} | {efficiency} | {costs} | {aucs} |", flush=True)
            if topology == "hh_wwgg":
                accuracy = 100 * metrics["right_jets"]["at_least"]["5"]["value"]
                minimum = 77 if network == "permutation" else None
                print_result("  correct four jets, of 5 or more", accuracy, minimum=minimum)


if __name__ == "__main__":
    main(get_data_directory(), sys.argv[2:])
