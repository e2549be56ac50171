"""Trijet against multijet events: the default classifier compared with tuned boosted trees, on the same events.

python -m benchmarks.classification [DATA_DIRECTORY]     writes to runs/benchmarks

A single test split would leave about 20 background events above the cut, so both models are cross-validated. The
validation events select the trees' hyperparameters and the network's epoch, and are excluded from the result.
"""

import itertools
import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from benchmarks.commands import RUNS, get_data_directory, measure_command, print_result, read_json
from benchmarks.samples import read_sample
from reco.events.container import Events, sort_by_pt
from reco.events.hashing import VALIDATION, assign_splits
from reco.physics.kinematics import compute_four_momentum
from reco.statistics.weighted import compute_roc_auc
from training import classify
from training.data.folds import FoldAssigner

FOLD_COUNT = 5
GRID = {"max_leaf_nodes": (8, 31, 63), "min_samples_leaf": (20, 100), "max_features": (0.3, 1.0)}


def compute_tree_scores(events: Events, labels: np.ndarray, is_validation: np.ndarray) -> np.ndarray:
    """Return out-of-fold scores from HT and the sorted jets' pt, eta, phi, mass and energy."""
    jets = sort_by_pt(events.inputs["jets"])[0][..., :4]
    energy = compute_four_momentum(np, *np.split(jets, 4, axis=-1))[..., 3]
    features = np.column_stack([jets.reshape(len(jets), -1), energy, jets[..., 0].sum(axis=1)])
    folds = FoldAssigner.from_events(events, FOLD_COUNT).assign_events(events)

    def fit_and_predict(fold: int, parameters: dict[str, float], test: np.ndarray) -> np.ndarray:
        train = (folds != fold) & ~is_validation
        validation = (folds != fold) & is_validation
        trees = HistGradientBoostingClassifier(
            learning_rate=0.05, max_iter=2000, early_stopping=True, n_iter_no_change=30, random_state=0, **parameters
        )
        trees.fit(features[train], labels[train], X_val=features[validation], y_val=labels[validation])
        return np.asarray(trees.predict_proba(features[test]))

    grid = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
    best = min(grid, key=lambda point: log_loss(labels[is_validation], fit_and_predict(0, point, is_validation)))
    scores = np.zeros(len(events))
    start_time = time.perf_counter()
    for fold in range(FOLD_COUNT):
        scores[folds == fold] = fit_and_predict(fold, best, folds == fold)[:, 1]
    print(f"trees: {best}; {(time.perf_counter() - start_time) / FOLD_COUNT:.0f} s per fold, excluding tuning")
    return scores


def compute_rejection(scores: np.ndarray, is_signal: np.ndarray) -> float:
    return float(1 / np.mean(scores[~is_signal] >= np.median(scores[is_signal])))


def main(data_directory: Path) -> None:
    paths = {"signal": data_directory / "trijet.root", "background": data_directory / "multijet.root"}
    samples = [read_sample(path, "trijet_pair") for path in paths.values()]
    events = Events.concatenate(samples)
    is_signal = np.arange(len(events)) < len(samples[0])
    is_validation = assign_splits(events.key) == VALIDATION
    tree_scores = compute_tree_scores(events, is_signal, is_validation)[~is_validation]

    # Omit the b tag, so that the network has the same inputs as the trees.
    RUNS.mkdir(parents=True, exist_ok=True)
    run = RUNS / "classify"
    (variables_path := RUNS / "four_vectors.json").write_text("[]")
    inputs = [f"{name}={path}" for name, path in paths.items()]
    measure_command("training.classify", "-i", *inputs, "-o", run, "--folds", FOLD_COUNT, "-j", variables_path)
    print(f"attention: {read_json(run / 'run.json')['fit_seconds'] / FOLD_COUNT:.0f} s per fold")
    network_scores = classify.apply(list(paths.values()), run)["score"][~is_validation]
    is_signal = is_signal[~is_validation]

    def compute_ratio(rows: np.ndarray | slice) -> float:
        labels = is_signal[rows]
        return compute_rejection(network_scores[rows], labels) / compute_rejection(tree_scores[rows], labels)

    for name, scores in (("trees", tree_scores), ("attention", network_scores)):
        print_result(f"{name}: AUC", compute_roc_auc(scores, is_signal, np.ones(len(is_signal))) or 0)
        print_result(f"{name}: rejection at 50% signal efficiency", compute_rejection(scores, is_signal))
    resamples = np.random.default_rng(0).integers(len(is_signal), size=(300, len(is_signal)))
    error = np.std([compute_ratio(rows) for rows in resamples])
    print_result(f"rejection ratio, attention / trees (± {error:.2f})", compute_ratio(slice(None)), minimum=1.5)


if __name__ == "__main__":
    main(get_data_directory())
