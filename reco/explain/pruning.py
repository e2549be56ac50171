"""A model's metric as its least important variables are removed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jetwright.arrays import ArrayDict, count_rows
from reco.explain.background import draw_background_indices, preserve_padding
from reco.explain.variables import VariableMap

MAX_GRID_POINTS = 24
MAX_METRIC_LOSS = 0.02  # a fraction of the metric's decrease when every variable is removed


class PruningResult(NamedTuple):
    metrics: dict[int, float]  # by the number of retained variables, ascending
    min_variable_count: int  # that keeps the metric within `MAX_METRIC_LOSS`


def prune_variables(
    metric: Callable[[ArrayDict], float],
    inputs: ArrayDict,
    variables: VariableMap,
    order: np.ndarray,
    rng: np.random.Generator,
) -> PruningResult:
    """`order` lists the variables in descending importance. A removed variable has the value of another event."""
    indices = draw_background_indices(inputs, count_rows(inputs), 1, rng)[:, 0]
    ranks = {name: np.argsort(order)[layers].max(axis=0) for name, layers in variables.variable_indices.items()}
    background = {name: preserve_padding(inputs[name], inputs[name][indices]) for name in ranks}

    def evaluate_pruned(count: int) -> float:
        return metric(inputs | {name: np.where(ranks[name] < count, inputs[name], background[name]) for name in ranks})

    total = len(order)
    grid = np.arange(1, total + 1) if total <= MAX_GRID_POINTS else np.geomspace(1, total, MAX_GRID_POINTS).round()
    metrics = {count: evaluate_pruned(count) for count in [0, *np.unique(grid).astype(int).tolist()]}
    threshold = metrics[total] - MAX_METRIC_LOSS * abs(metrics[total] - metrics[0])
    low = max((count for count, value in metrics.items() if value < threshold), default=0)
    high = min(count for count in metrics if count > low)
    while high - low > 1:  # bisect between two grid points
        middle = (low + high) // 2
        metrics[middle] = evaluate_pruned(middle)
        if metrics[middle] < threshold:
            low = middle
        else:
            high = middle
    return PruningResult(dict(sorted(metrics.items())), high)
