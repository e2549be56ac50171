"""Integrated gradients with adaptive steps, and finite differences where the gradient does not describe the change."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from reco.explain.finite_differences import FiniteDifferences
from reco.explain.path import SWITCH_POSITION, IntegrationPath
from reco.explain.variables import VariableMap

TOLERANCE = 0.01
MIN_STEP_COUNT = 16
MAX_STEP_COUNT = 2048
MAX_DEPTH = 15
MAX_CANCELLATION_FACTOR = 10  # the limit, in tolerances, on the sum of absolute step errors whose signs cancel
# The residual is relative to the event's change, or to these fractions of the values' range and magnitude if larger.
MIN_RANGE_FRACTION = 0.01
MIN_MAGNITUDE_FRACTION = 1e-4
# Halving a step multiplies its error by 1/8 if the function is smooth, and by 1/2 if the gradient is incomplete.
STALLED_ERROR_RATIO = 0.4
STALLED_STEP_FRACTION = 0.75
SWITCH_PASS_COUNT = 2

# Returns the value of each row, and its gradient for each differentiable input.
type GradientFunction = Callable[[ArrayDict], tuple[np.ndarray, ArrayDict]]


class IntegrationResult(NamedTuple):
    attributions: ArrayDict  # shaped like the inputs
    base_values: np.ndarray  # [events]: the value at the baseline
    output: np.ndarray
    residual: np.ndarray  # the unattributed fraction of `output - base_values`
    step_counts: np.ndarray
    uses_finite_differences: np.ndarray  # [events]


def integrate_gradients(
    gradient: GradientFunction,
    inputs: ArrayDict,
    baselines: ArrayDict,
    variables: VariableMap | None = None,
    seed: int = 0,
) -> IntegrationResult:
    """Attribute each event's value to the inputs that have a baseline.

    Discrete values, and columns whose gradient is 0 in all events, switch in one Shapley step in the middle of the
    path. `variables` groups the values of large inputs for finite differences.
    """
    integrator = _Integrator(gradient, IntegrationPath(inputs, baselines), variables, seed)
    base, output = integrator.detect_discrete_columns()
    end_values = np.r_[base, output]
    end_values = end_values[np.isfinite(end_values)]
    min_scale = max(MIN_RANGE_FRACTION * np.ptp(end_values), MIN_MAGNITUDE_FRACTION * np.abs(end_values).max(), 1e-30)
    scale = np.maximum(np.abs(output - base), min_scale)
    before_switch, after_switch = integrator.attribute_switch()
    steps = integrator.integrate_segments(np.c_[base, after_switch], np.c_[before_switch, output], TOLERANCE * scale)
    residual = np.abs(output - base - _sum_rows(integrator.attributions)) / scale
    return IntegrationResult(integrator.attributions, base, output, residual, steps, integrator.uses_finite_differences)


class _Integrator:
    """Accumulates `attributions` along `path`."""

    def __init__(
        self, gradient: GradientFunction, path: IntegrationPath, variables: VariableMap | None, seed: int
    ) -> None:
        self.gradient = gradient
        self.path = path
        self.differences = FiniteDifferences(
            lambda points: gradient(points)[0], path.baselines, variables, path.batch_size, seed
        )
        self.attributions = {name: np.zeros(span.shape) for name, span in path.spans.items()}
        self.uses_finite_differences = np.zeros(path.event_count, bool)
        self.event_batches = path.split_batches(np.arange(path.event_count))

    def _compute_slopes(self, events: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ArrayDict]:
        """Return the value at `positions`, and each input value's term of the derivative along the path."""
        values, gradients = self.gradient(self.path.compute_points(events, positions, positions > SWITCH_POSITION))
        slopes = {name: span[events] for name, span in self.path.spans.items()}
        for name, slope in slopes.items():
            derivative = gradients.get(name, 0)
            slope *= np.where(np.isfinite(derivative), derivative, 0)
        return values, slopes

    def detect_discrete_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Make the columns discrete that have no slope at the start, middle or end of any event's path.

        Returns the values at the start and at the end.
        """
        values = np.zeros((3, self.path.event_count))
        has_slope = {name: np.zeros(span.shape[-1], bool) for name, span in self.path.spans.items()}
        for index, position in enumerate((0.0, SWITCH_POSITION, 1.0)):
            for events in self.event_batches:
                values[index, events], slopes = self._compute_slopes(events, np.full(len(events), position))
                for name, slope in slopes.items():
                    has_slope[name] |= slope.any(axis=tuple(range(slope.ndim - 1)))
        for name, column_mask in has_slope.items():
            self.path.spans[name][..., ~column_mask] = 0
        return values[0], values[-1]

    def attribute_switch(self) -> tuple[np.ndarray, np.ndarray]:
        """Attribute the switch of the discrete values. Returns the values before and after it."""
        before, after = np.zeros((2, self.path.event_count))
        for events in self.event_batches:
            positions = np.full(len(events), SWITCH_POSITION)
            starts = self.path.compute_points(events, positions, np.zeros(len(events), bool))
            ends = self.path.compute_points(events, positions, np.ones(len(events), bool))
            before[events] = self.gradient(starts)[0]
            after[events] = before[events]
            if not all(np.array_equal(starts[name], ends[name], equal_nan=True) for name in self.attributions):
                after[events] = self.gradient(ends)[0]
                totals = self.differences.compute_shapley_values(starts, ends, SWITCH_PASS_COUNT)
                self._add_differences(events, totals, starts, ends)
        return before, after

    def _add_differences(self, events: np.ndarray, totals: np.ndarray, starts: ArrayDict, ends: ArrayDict) -> None:
        self.uses_finite_differences[events] |= totals.any(axis=1)
        for name, values in self.differences.distribute_totals(totals, starts, ends).items():
            self.attributions[name][events] += values

    def integrate_segments(self, start_values: np.ndarray, end_values: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
        """Integrate the two continuous segments, whose `start_values` and `end_values` are [events, 2].

        A step is bisected if the midpoint rule differs from the true change by more than its fraction of `tolerance`.
        Steps that do not converge are attributed by finite differences. Returns each event's step count.
        """
        event_count = self.path.event_count
        accepted_error = np.zeros(event_count)
        step_counts = np.zeros(event_count, int)
        limit = 0.9 * tolerance
        # The pending steps all have the same width. Each has an event, a start, and a value at both ends.
        events = np.repeat(np.arange(event_count), 2)
        starts = np.tile([0.0, SWITCH_POSITION], event_count)
        start_values = start_values.ravel()
        end_values = end_values.ravel()
        parent_error = np.full(len(events), np.inf)

        def sum_by_event(mask: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(events[mask], None if values is None else values[mask], event_count)

        for depth in range(1, MAX_DEPTH + 1):
            width = 2.0**-depth
            mid_values, error = np.zeros((2, len(events)))
            is_pending = np.ones(len(events), bool)
            pending_terms = {name: np.zeros(total.shape) for name, total in self.attributions.items()}
            is_narrow = width * MIN_STEP_COUNT <= 1  # wider steps only provide the end values of narrower ones
            for rows in self.path.split_batches(events):
                mid_values[rows], slopes = self._compute_slopes(events[rows], starts[rows] + width / 2)
                if is_narrow:
                    error[rows] = end_values[rows] - start_values[rows] - width * _sum_rows(slopes)
                    is_pending[rows] = np.abs(error[rows]) > tolerance[events[rows]] * width / 2
                    for name, slope in slopes.items():
                        for totals, mask in ((self.attributions, ~is_pending[rows]), (pending_terms, is_pending[rows])):
                            _add_rows(totals[name], events[rows[mask]], width * slope[mask])
            step_counts += np.bincount(events, minlength=event_count)
            accepted_error += sum_by_event(~is_pending, error)
            is_converged = is_narrow & (np.abs(accepted_error + sum_by_event(is_pending, error)) < limit)
            is_converged &= sum_by_event(is_pending, np.abs(error)) < MAX_CANCELLATION_FACTOR * limit
            # Bisection locates a few jumps. If most steps have an error, it would only multiply the steps.
            stall_counts = sum_by_event(is_pending & (np.abs(error) > STALLED_ERROR_RATIO * parent_error))
            is_stalled = stall_counts > np.maximum(MIN_STEP_COUNT, STALLED_STEP_FRACTION * sum_by_event(is_pending))
            is_done = is_converged | is_stalled | (step_counts > MAX_STEP_COUNT / 2) | (depth == MAX_DEPTH)
            for name, total in self.attributions.items():
                total[is_done] += pending_terms[name][is_done]
            if (is_jump := is_pending & (is_done & ~is_converged)[events]).any():
                self._attribute_jumps(events[is_jump], starts[is_jump], width, pending_terms)
            if not (is_bisected := is_pending & ~is_done[events]).any():
                break
            parent_error = np.repeat(np.where(is_narrow, np.abs(error[is_bisected]), np.inf), 2)
            events = np.repeat(events[is_bisected], 2)
            starts = np.c_[starts, starts + width / 2][is_bisected].ravel()
            start_values = np.c_[start_values, mid_values][is_bisected].ravel()
            end_values = np.c_[mid_values, end_values][is_bisected].ravel()
        return step_counts

    def _attribute_jumps(self, step_events: np.ndarray, starts: np.ndarray, width: float, terms: ArrayDict) -> None:
        """Correct `terms`, each event's midpoint-rule sum over the steps at `starts`, to the finite differences.

        `step_events` is sorted. No step contains `SWITCH_POSITION` in its interior.
        """
        events, indices = np.unique(step_events, return_inverse=True)
        corrections = -self.differences.players.sum_by_variable(take_rows(terms, events))
        for rows in self.path.split_batches(step_events):
            start_points, end_points = (
                self.path.compute_points(step_events[rows], starts[rows] + offset, starts[rows] >= SWITCH_POSITION)
                for offset in (0, width)
            )
            _add_rows(corrections, indices[rows], self.differences.compute_shapley_values(start_points, end_points, 1))
        spans = take_rows(self.path.spans, events)
        self._add_differences(events, corrections, {name: np.zeros_like(span) for name, span in spans.items()}, spans)


def _sum_rows(arrays: ArrayDict) -> np.ndarray:
    return np.asarray(sum(values.reshape(len(values), -1).sum(axis=1, dtype="float64") for values in arrays.values()))


def _add_rows(totals: np.ndarray, events: np.ndarray, values: np.ndarray) -> None:
    """Equivalent to `np.add.at` for sorted `events`, and many times faster."""
    if len(events):
        unique_events, starts = np.unique(events, return_index=True)
        totals[unique_events] += np.add.reduceat(values, starts)
