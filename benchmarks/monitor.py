"""`training.monitor` on spectrograms, occupancy maps and digits, compared with baseline detectors.

python -m benchmarks.monitor [DATA_DIRECTORY [SECTION ...]]     writes to runs/benchmarks
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks import monitor_faults
from benchmarks.commands import RUNS, measure_command, print_result, read_json
from benchmarks.timing import measure_microseconds
from export.graph.runtime import open_session
from training import monitor

TRAINING_PATH = RUNS / "road.h5"
TEST_PATH = RUNS / "road_test.h5"
SLICE_WIDTH = 200  # of e-CALLISTO's 3,600 time steps


def simulate_spectrograms(data_directory: Path, path: Path, *options: object) -> None:
    subprocess.run([sys.executable, data_directory / "generator/spectrograms.py", path, *map(str, options)], check=True)


def evaluate_run(run: Path) -> dict[str, Any]:
    measure_command("training.monitor", "-i", TEST_PATH, "-f", 0, "-o", run, "--predictions", RUNS / "road_test.csv")
    return read_json(RUNS / "road_test.metrics.json")


def measure_defaults(data_directory: Path) -> None:
    usage = measure_command("training.monitor", "-i", TRAINING_PATH, "-o", RUNS / "monitor")
    print_result("total time of -f 1, minutes", usage.seconds / 60, maximum=10)
    print_result("peak memory, GB", usage.gigabytes, maximum=3)
    metrics = evaluate_run(RUNS / "monitor")
    normal_count = metrics["false_alarms"]["events"]
    error = round(100 * np.sqrt(0.02 * 0.98 / normal_count), 2)
    label = f"false alarms in {normal_count} normal samples, %"
    print_result(label, 100 * metrics["false_alarms"]["value"], maximum=2 + error)
    print_result("faults flagged, %", 100 * metrics["flagged"]["value"], minimum=99)
    recall, worst_class = min((rates["flagged"]["value"], name) for name, rates in metrics["classes"].items())
    print_result(f"flagged in the worst class, {worst_class}, %", 100 * recall, minimum=95)
    print_result("faults correctly identified, %", 100 * metrics["named"]["value"], minimum=92)
    print(f"At realistic rates: F2 {metrics['f2']['value']:.3f}, AUPRC {metrics['auprc']['value']:.3f}")


def compare_scalings(data_directory: Path) -> None:
    """Trains only the detector, on normal samples."""
    with h5py.File(TRAINING_PATH) as file:
        normal_samples = file["train_data/data"][:]
    for scaling in ("median", "reference", "percentiles"):
        monitor.fit(normal_samples, RUNS / f"monitor_{scaling}", scaling=scaling)
        metrics = evaluate_run(RUNS / f"monitor_{scaling}")
        label = f"{scaling}: faults flagged at {metrics['false_alarms']['value']:.1%} false alarms, %"
        print_result(label, 100 * metrics["flagged"]["value"])


def measure_held_out_faults(data_directory: Path) -> None:
    from benchmarks.simple_detectors import compute_baseline_recalls

    run = RUNS / "monitor_left_out"
    measure_command("training.monitor", "-i", TRAINING_PATH, "-o", run, "--leave-out", "all")
    results = read_json(run / "metrics.json")["left_out"]
    rates = {fault: {key: rate["value"] for key, rate in result.items()} for fault, result in results.items()}
    for detector, recalls in compute_baseline_recalls(TRAINING_PATH, run).items():
        rates = {fault: row | {detector: recalls[fault]} for fault, row in rates.items()}
    mean = {key: float(np.mean([row[key] for row in rates.values()])) for key in next(iter(rates.values()))}
    for fault, row in (rates | {"mean": mean}).items():
        print(f"{fault:<24}", ", ".join(f"{key} {100 * value:.1f}" for key, value in row.items()))
    print_result("held-out faults flagged, %", 100 * mean["joined"], minimum=85)
    print_result("held-out faults with the verdict unknown, %", 100 * mean["called_unknown"], minimum=70)
    print_result("miss rate, combined / classifier", (1 - mean["joined"]) / (1 - mean["classifier"]), maximum=0.5)


def measure_callisto(data_directory: Path) -> None:
    with h5py.File(data_directory / "public/callisto_greenland.h5") as file:
        spectrograms = file["data"][..., 0].astype("float32")
    starts = range(0, spectrograms.shape[2] - SLICE_WIDTH + 1, SLICE_WIDTH)
    slices = np.stack([spectrograms[..., start : start + SLICE_WIDTH] for start in starts], axis=1)
    monitor.fit(np.concatenate(slices[:4]), RUNS / "callisto")
    for name, index, minimum, maximum in (("the fifth quiet spectrogram", 4, None, 0), ("the burst", 5, 1, None)):
        scores = monitor.apply(slices[index], RUNS / "callisto")["score"]
        label = f"{name}: slices flagged, of {len(scores)} (highest score {scores.max():.2f})"
        print_result(label, int(np.sum(scores > 1)), minimum=minimum, maximum=maximum)


def measure_latency(data_directory: Path) -> None:
    simulate_spectrograms(data_directory, path := RUNS / "road_256.h5", "--size", 256, "--normal", 40, "--per-class", 6)
    measure_command("training.monitor", "-i", path, "-o", RUNS / "monitor_256", "--epochs", 1)
    with h5py.File(path) as file:
        feed = {"image": file["test_data/data"][:1]}
    session = open_session((RUNS / "monitor_256/model.onnx").read_bytes())
    (latency,) = measure_microseconds(partial(session.run, None, feed))
    print_result("one 256 x 256 x 4 sample, ms", latency / 1e3, maximum=20)


def compare_with_baselines(build_suite: Callable[[Path], monitor_faults.Suite], data_directory: Path) -> None:
    """Train on normal samples only. Each baseline gets the better of raw and mean-normalised samples for each fault."""
    from benchmarks import simple_detectors

    suite = build_suite(data_directory)
    groups = {"normal": suite.normal} | suite.tuning | suite.held_out
    monitor.fit(suite.training, run := RUNS / "monitor_suite")
    scores = {name: monitor.apply(samples, run)["score"] for name, samples in groups.items()}
    normalised_groups = {name: simple_detectors.divide_by_mean(samples) for name, samples in groups.items()}
    inputs = [(suite.training, groups), (simple_detectors.divide_by_mean(suite.training), normalised_groups)]
    baselines = [
        [simple_detectors.compute_recalls(compute_scores(*arguments)) for arguments in inputs]
        for compute_scores in (simple_detectors.score_with_pca, simple_detectors.score_with_summary_statistics)
    ]
    print("Flagged, %: at the monitor's threshold; then at 2% false alarms by the monitor, PCA and summary statistics")
    for name, recall in simple_detectors.compute_recalls(scores).items():
        rates = [np.mean(scores[name] > 1), recall, *(max(row[name] for row in rows) for rows in baselines)]
        label = f"{name} (held out)" if name in suite.held_out else name
        print(f"{label:<40}", *(f"{100 * rate:6.1f}" for rate in rates), flush=True)


SECTIONS: dict[str, Callable[[Path], None]] = {
    "default": measure_defaults,
    "real": measure_callisto,
    "maps": partial(compare_with_baselines, monitor_faults.build_map_suite),
    "coherent": partial(compare_with_baselines, monitor_faults.build_spectrogram_suite),
    "digit_3": partial(compare_with_baselines, monitor_faults.build_digit_suite),
    "digit_8": partial(compare_with_baselines, partial(monitor_faults.build_digit_suite, digit=8)),
    "latency": measure_latency,
    "scalings": compare_scalings,
    "left_out": measure_held_out_faults,
}


def main(data_directory: str = "../shared/data", *sections: str) -> None:
    RUNS.mkdir(parents=True, exist_ok=True)
    simulate_spectrograms(Path(data_directory), TRAINING_PATH)
    simulate_spectrograms(Path(data_directory), TEST_PATH, "--normal", 667, "--per-class", 200, "--seed", 2027)
    for section in sections or SECTIONS:
        SECTIONS[section](Path(data_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
