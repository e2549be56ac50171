"""Efficiency, calibration, time and memory of `training.reco` with its default options.

python -m benchmarks.assignment [DATA_DIRECTORY]     writes to runs/benchmarks
"""

import statistics
from pathlib import Path
from typing import Any

from benchmarks.commands import RUNS, get_data_directory, measure_command, print_result, read_json


def measure_apply(run: Path, path: Path) -> tuple[dict[str, Any], float]:
    predictions = RUNS / f"{path.stem}.csv"
    arguments = ("-i", path, "-f", 0, "-o", run, "--predictions", predictions)
    seconds = statistics.median(measure_command("training.reco", *arguments).seconds for _ in range(3))
    return read_json(predictions.with_suffix(".metrics.json")), seconds


def print_efficiency(label: str, metrics: dict[str, Any], key_path: str, minimum: float | None = None) -> None:
    """Print the efficiency at the dotted `key_path` in percent, with its uncertainty and the χ² baseline."""
    efficiency = metrics
    baseline = metrics["baseline"]
    for key in key_path.split("."):
        efficiency = efficiency[key]
        baseline = baseline[key]
    label += f" (± {100 * efficiency['error']:.1f}; χ² {100 * baseline['value']:.1f})"
    print_result(label, 100 * efficiency["value"], minimum=minimum)


def measure_fit(
    path: Path, name: str, *options: str, max_seconds: float | None = None, max_gigabytes: float | None = None
) -> dict[str, Any]:
    usage = measure_command("training.reco", "-i", path, "-f", 1, "-o", RUNS / name, *options)
    print_result(f"{path.name}: total time of -f 1, seconds", usage.seconds, maximum=max_seconds)
    print_result(f"{path.name}: peak memory, GB", usage.gigabytes, maximum=max_gigabytes)
    return read_json(RUNS / name / "metrics.json")


def main(data_directory: Path) -> None:
    metrics = measure_fit(Path("examples/events.csv"), "demo", max_seconds=120)
    print_efficiency("events.csv: efficiency", metrics, "efficiency.all")

    measure_fit(data_directory / "ttbar_train.h5", "ttbar", max_seconds=480, max_gigabytes=3)
    metrics, seconds = measure_apply(RUNS / "ttbar", data_directory / "ttbar_test.h5")
    print_result("ttbar_test.h5: -f 0 with metrics and report, seconds", seconds, maximum=3)
    print_efficiency("ttbar_test.h5: efficiency", metrics, "efficiency.all", 71)
    for label, key_path in (("6", "jets.6"), ("7", "jets.7"), ("8 or more", "at_least.8")):
        print_efficiency(f"ttbar_test.h5: efficiency at {label} jets", metrics, f"efficiency.{key_path}")
    error = max(abs(decile["predicted"] - decile["observed"]["value"]) for decile in metrics["calibration"])
    print_result("ttbar_test.h5: largest calibration error in a decile", error, maximum=0.03)
    print_result("ttbar_test.h5: AUC of probability, against χ²", metrics["auc"], minimum=metrics["baseline"]["auc"])

    metrics, _ = measure_apply(RUNS / "ttbar", data_directory / "public/spanet_ttbar.h5")
    print_efficiency("spanet_ttbar.h5: efficiency at 6 jets", metrics, "efficiency.jets.6", 76)
    print_efficiency("spanet_ttbar.h5: efficiency at 7 jets", metrics, "efficiency.jets.7", 63)

    metrics = measure_fit(data_directory / "hh.root", "hh")
    print_efficiency("hh.root: correct four jets, of 5 or more", metrics, "right_jets.at_least.5", 85)
    print_efficiency("hh.root: efficiency", metrics, "efficiency.all")
    metrics = measure_fit(data_directory / "trijet.root", "trijet", "-t", "trijet_pair")
    print_efficiency("trijet.root: efficiency", metrics, "efficiency.all")


if __name__ == "__main__":
    main(get_data_directory())
