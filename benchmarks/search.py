"""The resonance search: its sensitivity and cost, and the look-elsewhere effect in toys.

python -m benchmarks.search [DATA_DIRECTORY]     writes to runs/benchmarks
"""

import numpy as np

from benchmarks.anomaly import BACKGROUND_COUNT, REGIONS, add_dijet_variables, read_table
from benchmarks.commands import RUNS, get_data_directory, measure_command, print_result, read_json
from jetwright.arrays import ArrayDict, take_rows
from reco.io.formats.writers import write_chunks
from reco.statistics.bump_hunt import compute_log_global_p, compute_z_correlation, fit_windows
from training.workflows.resonance_search.plan import Scan, SearchOptions
from training.workflows.resonance_search.training import select_events

TOY_COUNT = 1000
SIGNAL_COUNT = 1000


def measure_discovery(table: ArrayDict) -> None:
    data = take_rows(table, slice(BACKGROUND_COUNT + SIGNAL_COUNT))
    labels = data.pop("label").astype(int)
    write_chunks(path := RUNS / "search.parquet", [data], tree="")
    background, signal = np.bincount(labels[REGIONS.compute_masks(add_dijet_variables(data)["mjj"])[1]])
    print_result("1,000 signal events: S / √B in the window before any cut", signal / np.sqrt(background), maximum=3)
    usage = measure_command("training.search", "-i", path, "-o", RUNS / "search")
    metrics = read_json(RUNS / "search/metrics.json")
    print(metrics["summary"], f"{len(metrics['tests'])} tests; global Z {metrics['global_z']:.1f}")
    print_result("global significance", metrics["global_z"], minimum=15)
    print_result("total time, minutes", usage.seconds / 60, maximum=30)
    print_result("peak memory, GB", usage.gigabytes, maximum=4)


def calibrate_global_p(table: ArrayDict) -> None:
    """Each toy permutes the masses, which preserves the overlaps of the cuts and removes any resonance."""
    scan = Scan.from_inputs(take_rows(table, slice(BACKGROUND_COUNT)), SearchOptions())
    masks = select_events(scan, "bumps", SearchOptions()).masks
    bin_indices = scan.bin_indices
    bin_counts = scan.bin_counts
    rng = np.random.default_rng(0)
    fits = fit_windows(scan.tests, bin_indices, masks, bin_counts)
    correlation = compute_z_correlation(scan.tests, fits, masks, bin_counts)
    masks = masks[:, masks.any(axis=0)]
    global_p = np.exp(compute_log_global_p(max(fit.z for fit in fits), correlation))
    print_result("1 million background events: global p", global_p)
    toys = (rng.choice(bin_indices, masks.shape[1], replace=False) for _ in range(TOY_COUNT))
    max_z = np.array([max(fit.z for fit in fit_windows(scan.tests, toy, masks, bin_counts)) for toy in toys])
    for z in (2, 2.5, 3):
        fraction = np.mean(max_z > z)
        error = np.sqrt(fraction * (1 - fraction) / TOY_COUNT)
        label = f"global p for {z}σ in {len(scan.tests)} tests (toys: {fraction:.3f} ± {error:.3f})"
        print_result(label, np.exp(compute_log_global_p(z, correlation)))


if __name__ == "__main__":
    events = read_table(get_data_directory() / "dijet_features.h5")
    for measure_section in (measure_discovery, calibrate_global_p):
        measure_section(events)
