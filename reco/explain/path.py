"""The path of integrated gradients, from each baseline to its event."""

import numpy as np

from jetwright.arrays import ArrayDict, count_rows, take_rows
from reco.explain.background import assign_event_groups, split_into_batches

SWITCH_POSITION = 0.5
MAX_BATCH_ROWS = 1024
MAX_BATCH_VALUES = 1 << 18


class IntegrationPath:
    """Continuous values move linearly from position 0 to 1. Discrete values switch at `SWITCH_POSITION`.

    A value is discrete if its dtype is not floating point, or if it is not finite at either end of the path.
    `spans` contains `input - baseline` for continuous values, and 0 for discrete ones.
    """

    def __init__(self, inputs: ArrayDict, baselines: ArrayDict) -> None:
        self.inputs = inputs
        self.baselines = baselines
        self.spans = {name: _compute_span(inputs[name], baseline) for name, baseline in baselines.items()}
        values_per_event = sum(span[0].size for span in self.spans.values())
        self.batch_size = int(np.clip(MAX_BATCH_VALUES // values_per_event, 1, MAX_BATCH_ROWS))
        self.event_count = count_rows(inputs)
        self._event_groups = assign_event_groups(inputs)

    def split_batches(self, events: np.ndarray) -> list[np.ndarray]:
        """Return indices into `events`, in batches that each have one fold and one object count."""
        return split_into_batches(self._event_groups[events], self.batch_size)

    def compute_points(self, events: np.ndarray, positions: np.ndarray, is_switched: np.ndarray) -> ArrayDict:
        """Return the model inputs at `positions`, with the event's discrete values in the rows where `is_switched`."""
        points = take_rows(self.inputs, events)
        for name, baselines in self.baselines.items():
            span = self.spans[name][events]
            row_shape = (-1, *[1] * (span.ndim - 1))
            position = positions.reshape(row_shape)
            # Position 0 must be the exact baseline: a rounding error could cross a threshold.
            is_baseline = (position == 0) | ((span == 0) & ~is_switched.reshape(row_shape))
            if points[name].dtype.kind == "f":
                points[name] -= ((1 - position) * span).astype(span.dtype)
            np.copyto(points[name], baselines[events], where=is_baseline)
        return points


def _compute_span(values: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return np.zeros(values.shape, "float32")
    with np.errstate(invalid="ignore", over="ignore"):
        span = values - baselines
    return np.where(np.isfinite(span), span, 0)
