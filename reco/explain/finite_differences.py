"""Attribution of the change between two points without gradients, by Shapley values of the inputs that differ."""

import numpy as np

from jetwright.arrays import ArrayDict, count_rows, map_batches
from reco.explain.shapley import ValueFunction, compute_shap_values
from reco.explain.variables import VariableMap

MAX_UNGROUPED_VALUES = 128


class FiniteDifferences:
    """The Shapley players are single input values.

    In an input with over `MAX_UNGROUPED_VALUES` values per event, the values that belong to the same `variables` form
    one player, which bounds the number of model evaluations.
    """

    def __init__(
        self, function: ValueFunction, baselines: ArrayDict, variables: VariableMap | None, batch_size: int, seed: int
    ) -> None:
        self._function = function
        self._batch_size = batch_size
        self._rng = np.random.default_rng(seed)
        self._shapes = {name: values.shape[1:] for name, values in baselines.items()}
        player_indices = {}
        player_count = 0
        for name, values in baselines.items():
            indices = np.arange(values[0].size)
            if variables and len(indices) > MAX_UNGROUPED_VALUES:
                layers = variables.variable_indices[name]
                keys = np.ravel_multi_index(tuple(layers), [len(variables)] * len(layers))
                indices = np.unique(keys.ravel(), return_inverse=True)[1]
            player_indices[name] = player_count + indices[None]
            player_count += int(indices.max()) + 1
        self.players = VariableMap([str(index) for index in range(player_count)], player_indices)

    def compute_shapley_values(self, starts: ArrayDict, ends: ArrayDict, pass_count: int) -> np.ndarray:
        """Return [rows, players]. Each row sums to `function(ends) - function(starts)`."""
        points = {name: np.concatenate([ends[name], starts[name]]) for name in ends}
        row_count = count_rows(ends)
        # Flat inputs have no padding for `compute_shap_values` to preserve, so it starts exactly at `starts`.
        points |= {name: points[name].reshape(2 * row_count, -1) for name in self._shapes}
        start_indices = row_count + np.arange(row_count)[:, None]
        result = compute_shap_values(self._evaluate_points, points, self.players, start_indices, pass_count, self._rng)
        return result.values

    def _evaluate_points(self, flat_points: ArrayDict) -> np.ndarray:
        points = flat_points | {name: flat_points[name].reshape(-1, *shape) for name, shape in self._shapes.items()}
        return map_batches(lambda batch: {"value": self._function(batch)}, points, self._batch_size)["value"]

    def distribute_totals(self, totals: np.ndarray, starts: ArrayDict, ends: ArrayDict) -> ArrayDict:
        """Divide each player's `totals` [rows, players] among its values, in proportion to `|ends - starts|`."""
        distances = {name: _compute_distance(starts[name], ends[name]) for name in self._shapes}
        sums = self.players.sum_by_variable(distances)
        factors = np.divide(totals, sums, out=np.zeros_like(totals), where=sums > 0)
        return {
            name: distances[name] * factors[:, indices[0]].reshape(distances[name].shape)
            for name, indices in self.players.variable_indices.items()
        }


def _compute_distance(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return `|ends - starts|`, or 1 where the values differ and that distance is not a positive finite number."""
    with np.errstate(invalid="ignore"):
        distance = np.abs(ends.astype("float64") - starts)
    is_different = (starts != ends) & ~(np.isnan(starts) & np.isnan(ends))
    return np.where(np.isfinite(distance) & (distance > 0), distance, is_different)
