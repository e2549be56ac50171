"""Metrics of a classifier's scores [events, classes]. With two classes, the signal is the last."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.statistics.weighted import compute_ks_test, compute_proportion, compute_roc_auc, compute_roc_curve

EFFICIENCIES = (0.3, 0.5, 0.8)

type ScoredEvents = ArrayDict  # `score`, `class` and `weight` of each event


def to_class_scores(score: np.ndarray) -> np.ndarray:
    """Convert a graph's `score` to [events, classes], in float64 so that `1 - score` keeps distinct scores distinct."""
    score = score.astype("float64")
    return np.stack([1 - score, score], axis=1) if score.ndim == 1 else score


def compute_metrics(classes: list[str], events: ScoredEvents) -> dict[str, Any]:
    """Return the metrics of docs/classification.md."""
    weights = events["weight"]
    class_masks = {name: events["class"] == index for index, name in enumerate(classes)}
    predicted_class = events["score"].argmax(axis=1)
    confusion: dict[str, dict[str, Any]] = {name: {} for name in classes}
    for name, mask in class_masks.items():
        for index, prediction in enumerate(classes):
            confusion[name][prediction] = compute_proportion(predicted_class[mask] == index, weights[mask])
    aucs = compute_class_aucs(classes, events)
    metrics: dict[str, Any] = {
        "classes": {name: int(mask.sum()) for name, mask in class_masks.items()},
        "auc": average_defined_values(aucs.values()),
        "auc_by_class": aucs,
        "accuracy": average_defined_values(confusion[name][name]["value"] for name in classes),
        "confusion": confusion,
    }
    if len(classes) == 2 and metrics["auc"] is not None:
        metrics["working_points"] = compute_working_points(events["score"][:, 1], events["class"] == 1, weights)
    return metrics


def balance_weights(events: ScoredEvents) -> np.ndarray:
    """Return the weights scaled to sum to 1 in each class."""
    totals = np.bincount(events["class"], events["weight"])
    return np.asarray(events["weight"] / np.where(totals > 0, totals, np.inf)[events["class"]])


def compute_class_aucs(classes: list[str], events: ScoredEvents) -> dict[str, float | None]:
    """Return each class's one-versus-rest AUC."""
    weights = balance_weights(events)
    labels = events["class"]
    scores = events["score"]
    return {name: compute_roc_auc(scores[:, index], labels == index, weights) for index, name in enumerate(classes)}


def average_defined_values(values: Iterable[Any]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return float(np.mean(defined_values)) if defined_values else None


def compute_working_points(score: np.ndarray, is_signal: np.ndarray, weights: np.ndarray) -> list[dict[str, Any]]:
    """For each of `EFFICIENCIES`, return the highest cut that retains that fraction of the signal."""
    cuts = np.unique(score)[::-1]
    signal_efficiencies = compute_roc_curve(score, is_signal, weights)[0][1:]
    points = []
    for efficiency in EFFICIENCIES:
        cut = cuts[np.argmax(signal_efficiencies >= efficiency)]
        signal, background = (compute_proportion(score[mask] >= cut, weights[mask]) for mask in (is_signal, ~is_signal))
        rejection = 1 / background["value"] if background["value"] and background["value"] > 0 else None
        points.append({"cut": float(cut), "signal": signal, "background": background, "rejection": rejection})
    return points


def check_overtraining(classes: list[str], training: ScoredEvents, test: ScoredEvents) -> dict[str, Any]:
    """For each class, compare its score in the `training` and `test` splits by a Kolmogorov-Smirnov test."""

    def select_class(split: ScoredEvents, index: int) -> tuple[np.ndarray, np.ndarray]:
        return split["score"][split["class"] == index, index], split["weight"][split["class"] == index]

    ks_tests = {
        name: compute_ks_test(*select_class(training, index), *select_class(test, index))
        for index, name in enumerate(classes)
    }
    return {"training_auc": average_defined_values(compute_class_aucs(classes, training).values()), "ks": ks_tests}
