"""Anomaly scores with their default options, compared with an ensemble of boosted trees on the same events.

python -m benchmarks.anomaly [DATA_DIRECTORY]     writes to runs/benchmarks
"""

import functools
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.commands import RUNS, get_data_directory, print_result
from jetwright.arrays import ArrayDict, take_rows
from reco.io.formats.discovery import open_sources
from reco.physics import dijet
from reco.statistics.regions import Regions
from training import anomaly

WINDOW = (3300, 3700)
REGIONS = Regions((3100, 3300, 3700, 3900))
SEEDS = (0, 1, 2)
ENSEMBLE_SIZE = 20
BACKGROUND_EFFICIENCY = 1e-3
BACKGROUND_COUNT = 1_000_000


def read_table(path: Path) -> ArrayDict:
    (source,) = open_sources(path)
    chunks = list(source.iter_chunks(source.columns))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in source.columns}


def stack_columns(table: ArrayDict, names: list[str]) -> np.ndarray:
    return np.column_stack([table[name] for name in names])


def add_dijet_variables(table: ArrayDict) -> ArrayDict:
    variables = dijet.compute_dijet_variables(np, stack_columns(table, dijet.COLUMNS))
    return table | {name: values[:, 0] for name, values in variables.items()}


def compute_sic(
    scores: np.ndarray,
    is_signal: np.ndarray,
    rows: np.ndarray | slice = np.s_[:],
    background_efficiency: float = BACKGROUND_EFFICIENCY,
) -> float:
    scores = scores[rows]
    is_signal = is_signal[rows]
    threshold = np.quantile(scores[~is_signal], 1 - background_efficiency)
    return float(np.mean(scores[is_signal] > threshold) / np.sqrt(background_efficiency))


def compute_tree_scores(data: np.ndarray, reference: np.ndarray, weights: np.ndarray, test: np.ndarray) -> np.ndarray:
    """As in Finke et al. (arXiv:2309.13111): each model stops early on a random half, and the outputs are averaged."""
    features = np.r_[data, reference]
    is_data = np.arange(len(features)) < len(data)
    weights = np.r_[np.ones(len(data)), weights]
    build_model = functools.partial(HistGradientBoostingClassifier, max_iter=200, early_stopping=True)
    models = (build_model(validation_fraction=0.5, random_state=seed) for seed in range(ENSEMBLE_SIZE))
    return np.asarray(np.mean([model.fit(features, is_data, weights).predict_proba(test)[:, 1] for model in models], 0))


def compare_sic(name: str, target: float, train: Any, test: ArrayDict, baseline: np.ndarray, **options: Any) -> None:
    is_signal = test["label"] == 1
    scores = []
    durations = []
    for seed in SEEDS:
        start_time = time.perf_counter()
        anomaly.fit(train, RUNS / "anomaly", seed=seed, **options)
        durations.append(time.perf_counter() - start_time)
        scores.append(anomaly.apply(test, RUNS / "anomaly")["score"])
    sics = [compute_sic(values, is_signal) for values in scores]
    network = scores[np.argsort(sics)[1]]
    resamples = np.random.default_rng(0).integers(len(is_signal), size=(200, len(is_signal)))
    gains = [compute_sic(network, is_signal, rows) - compute_sic(baseline, is_signal, rows) for rows in resamples]
    per_seed = ", ".join(f"{sic:.1f}" for sic in sics)
    print_result(f"{name}: SIC (seeds {per_seed}; {median(durations):.0f} s)", median(sics), minimum=target)
    baseline_sic = compute_sic(baseline, is_signal)
    print_result(f"  gain over the trees' {baseline_sic:.1f} (± {np.std(gains):.1f})", median(sics) - baseline_sic)


def measure_dijets(data_directory: Path) -> None:
    noise = {f"noise{seed}": np.random.default_rng(seed).normal(size=1_030_000).astype("float32") for seed in range(10)}
    table = add_dijet_variables(read_table(data_directory / "dijet_features.h5")) | noise
    test = take_rows(table, np.r_[700_000:BACKGROUND_COUNT, -20_000:0])
    test = take_rows(test, REGIONS.compute_masks(test["mjj"])[1])
    for name, signal_count, extra_variables, target in (
        ("700 signal events", 700, [], 13),
        ("with ΔR", 700, ["delta_r"], 11),
        ("with 10 noise inputs", 700, list(noise), 10),
        ("350 signal events", 350, [], 9),
    ):
        train = take_rows(table, np.r_[:700_000, BACKGROUND_COUNT : BACKGROUND_COUNT + signal_count])
        del train["label"]
        features = stack_columns(train, names := dijet.DEFAULT_VARIABLES + extra_variables)
        weights = REGIONS.compute_band_weights(train["mjj"], np.ones(len(features)))
        data = features[REGIONS.compute_masks(train["mjj"])[1]]
        baseline = compute_tree_scores(data, features[weights > 0], weights[weights > 0], stack_columns(test, names))
        compare_sic(name, target, train, test, baseline, window=WINDOW, variables=extra_variables)


def measure_olympics(data_directory: Path) -> None:
    paths = [data_directory / f"public/lhco_{name}.parquet" for name in ("data", "template", "test")]
    data, reference, test = (stack_columns(read_table(path), dijet.DEFAULT_VARIABLES) for path in paths)
    baseline = compute_tree_scores(data, reference, np.full(len(reference), len(data) / len(reference)), test)
    compare_sic("LHC Olympics, with --reference", 10, paths[0], read_table(paths[2]), baseline, reference=paths[1])
    for network in ("trees", "dense"):
        anomaly.fit(paths[0], RUNS / "anomaly", reference=paths[1], network=network)
        sic = compute_sic(anomaly.apply(paths[2], RUNS / "anomaly")["score"], read_table(paths[2])["label"] == 1)
        print_result(f"LHC Olympics, --network {network}, one seed: SIC", sic)


def measure_images(data_directory: Path) -> None:
    paths = [data_directory / f"jet_images_{name}.h5" for name in ("background", "signal")]
    for name, (normal, anomalous), target in (("trained on QCD", paths, 0.78), ("trained on signal", paths[::-1], 0.7)):
        inputs = {"background": normal, "signal": anomalous}
        aucs = [anomaly.fit(inputs, RUNS / "images", inject=0, seed=seed)["auc"] for seed in SEEDS]
        per_seed = ", ".join(f"{auc:.3f}" for auc in aucs)
        print_result(f"images, {name}: AUC (seeds {per_seed})", median(aucs), minimum=target)
        metrics = anomaly.fit(inputs, RUNS / "images", inject=0, network="plain", epochs=10)
        print_result("  --network plain", metrics["auc"])


if __name__ == "__main__":
    for measure_section in (measure_olympics, measure_dijets, measure_images):
        measure_section(get_data_directory())
