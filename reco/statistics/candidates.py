"""Tables with one row for each candidate: each event's best row, and the accuracy of that selection."""

from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.events.hashing import splitmix64
from reco.statistics.weighted import compute_proportions_by_jet_count


def select_best_rows(event_ids: np.ndarray, score: np.ndarray, tie_break: np.ndarray) -> np.ndarray:
    """Return each event's row with the highest `score`. Rows may be in any order; the last tie-break is a hash."""
    order = np.lexsort([splitmix64(np.arange(len(event_ids), dtype="uint64")), tie_break, -score, event_ids])
    return order[np.unique(event_ids[order], return_index=True)[1]]


def compute_accuracy(rows: ArrayDict) -> dict[str, Any]:
    """Among the events with a true row, return the fraction whose best row is true, and that of a random choice.

    Rows that tie for the best score are averaged, so the row order cannot leak the truth.
    """
    _, first_rows, event_indices = np.unique(rows["event"], return_index=True, return_inverse=True)
    score = rows["score"][:, 1]
    is_true = rows["class"] == 1
    max_scores = np.full(len(first_rows), -np.inf)
    np.maximum.at(max_scores, event_indices, score)
    is_best = score == max_scores[event_indices]
    accuracy = np.bincount(event_indices, is_best & is_true) / np.bincount(event_indices, is_best)
    random_accuracy = np.bincount(event_indices, is_true) / np.bincount(event_indices)
    has_true_row = random_accuracy > 0
    weights = rows["weight"][first_rows][has_true_row]
    jet_counts = rows["jets"][first_rows][has_true_row].astype(int)
    return {
        "events": len(first_rows),
        "events_with_a_true_row": int(has_true_row.sum()),
        "accuracy": compute_proportions_by_jet_count(accuracy[has_true_row], weights, jet_counts),
        "random_accuracy": compute_proportions_by_jet_count(random_accuracy[has_true_row], weights, jet_counts),
    }
