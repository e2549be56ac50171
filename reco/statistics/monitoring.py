"""Metrics of a monitor's verdicts.

`samples` has each sample's `score`, `verdict`, `labels` [samples, faults] and, optionally, `class_scores`.
"""

from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.statistics.weighted import compute_rate

FAULT_RATES = (0.01, 0.08)  # the range of each class's size, as a fraction of the normal samples
RESAMPLE_COUNT = 10
UNKNOWN_VERDICT = 1


def compute_metrics(faults: list[str], verdict_names: list[str], samples: ArrayDict) -> dict[str, Any]:
    """Return the metrics of docs/monitor.md. For `faults` not in `verdict_names`, the correct verdict is unknown."""
    labels = samples["labels"]
    verdicts = samples["verdict"].astype(int)
    names = [name.lower() for name in verdict_names]
    expected = [names.index(name) if name in names else UNKNOWN_VERDICT for name in map(str.lower, faults)]
    is_faulty = np.asarray(labels.any(axis=1))
    is_flagged = verdicts > 0
    is_identified = ((verdicts[:, None] == expected) & labels).any(axis=1)
    fault_indices = {name: index for index, name in enumerate(faults) if labels[:, index].any()}
    masks = {verdict_names[0]: ~is_faulty} | {name: labels[:, index] for name, index in fault_indices.items()}

    def compute_detection_rates(mask: np.ndarray) -> dict[str, Any]:
        return {"flagged": compute_rate(is_flagged[mask]), "named": compute_rate(is_identified[mask])}

    metrics: dict[str, Any] = {
        "false_alarms": compute_rate(is_flagged[~is_faulty]),
        **compute_detection_rates(is_faulty),
        "classes": {name: compute_detection_rates(masks[name]) for name in fault_indices},
        "confusion": {name: np.bincount(verdicts[mask], minlength=len(names)).tolist() for name, mask in masks.items()},
    }
    if is_faulty.any() and not is_faulty.all():
        resamples = _draw_resamples(labels[:, list(fault_indices.values())])
        metrics |= _compute_retrieval_metrics(resamples, is_faulty, is_flagged, samples["score"])
        for name, index in fault_indices.items():
            if expected[index] > UNKNOWN_VERDICT:
                score = samples["class_scores"][:, expected[index] - 1] + is_flagged
                retrieval = _compute_retrieval_metrics(resamples, labels[:, index], verdicts == expected[index], score)
            else:  # a fault that the monitor cannot identify is evaluated against the normal samples only
                subsets = [rows[labels[rows, index] | ~is_faulty[rows]] for rows in resamples]
                retrieval = _compute_retrieval_metrics(subsets, labels[:, index], is_flagged, samples["score"])
            metrics["classes"][name] |= retrieval
    return metrics


def _draw_resamples(labels: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each resample: all normal samples, and each class at a random rate in `FAULT_RATES`."""
    rng = np.random.default_rng(0)
    normal_rows = np.flatnonzero(~labels.any(axis=1))

    def draw_rows(mask: np.ndarray) -> np.ndarray:
        rows = rng.permutation(np.flatnonzero(mask))
        return np.resize(rows, max(1, round(rng.uniform(*FAULT_RATES) * len(normal_rows))))

    return [np.concatenate([normal_rows, *map(draw_rows, labels.T)]) for _ in range(RESAMPLE_COUNT)]


def _compute_retrieval_metrics(
    resamples: list[np.ndarray], truth: np.ndarray, prediction: np.ndarray, score: np.ndarray
) -> dict[str, Any]:
    from sklearn.metrics import average_precision_score, fbeta_score

    draws = {
        "f2": [fbeta_score(truth[rows], prediction[rows], beta=2, zero_division=0) for rows in resamples],
        "auprc": [average_precision_score(truth[rows], score[rows]) for rows in resamples],
    }
    return {name: {"value": float(np.mean(values)), "spread": float(np.std(values))} for name, values in draws.items()}


def compute_holdout_metrics(is_held_out: np.ndarray, is_normal: np.ndarray, samples: ArrayDict) -> dict[str, Any]:
    """Return the rates for a fault that was excluded from training: of the entire monitor, and of its classifier."""
    is_flagged = samples["verdict"] > 0
    masks = {
        "joined": is_flagged[is_held_out],
        "called_unknown": samples["verdict"][is_held_out] == UNKNOWN_VERDICT,
        "false_alarms": is_flagged[is_normal],
    }
    if "class_scores" in samples:
        predicts_fault = samples["class_scores"].argmax(axis=1) > 0
        masks |= {"classifier": predicts_fault[is_held_out], "classifier_false_alarms": predicts_fault[is_normal]}
    return {name: compute_rate(mask) for name, mask in masks.items()}
