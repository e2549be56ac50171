"""Model-agnostic SHAP values, from sampled permutations of the variables.

This is the estimator of shap's `PermutationExplainer`, with many events in each model call and a new permutation for
each background sample. It needs far fewer calls, and no compilation.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from reco.explain.background import assign_event_groups, preserve_padding, split_into_batches
from reco.explain.variables import VariableMap

MAX_BATCH_ROWS = 8192
MAX_BATCH_VALUES = 1 << 20
MIN_WEIGHT_SIGNIFICANCE = 5

type ValueFunction = Callable[[ArrayDict], np.ndarray]  # returns one number for each row; must be thread-safe


class ShapResult(NamedTuple):
    values: np.ndarray  # [events, variables]
    base_values: np.ndarray  # [events]: the mean over the background samples. Adding the SHAP values yields `output`
    output: np.ndarray
    sampling_error: float | None  # of one SHAP value, from the variance between the passes


def compute_shap_values(
    function: ValueFunction,
    inputs: ArrayDict,
    variables: VariableMap,
    background_indices: np.ndarray,
    pass_count: int,
    rng: np.random.Generator,
    thread_count: int = 1,
) -> ShapResult:
    """Explain the first events of `inputs`, each against its `background_indices` [events, samples].

    In each pass, a path changes each background sample into the event one variable at a time: in a random order, and
    in the reverse order.
    """
    event_count, sample_count = background_indices.shape
    batch_size = int(np.clip(MAX_BATCH_VALUES // variables.count_values(), 1, MAX_BATCH_ROWS))
    job_size = max(1, batch_size // (2 * len(variables)))
    event_groups = assign_event_groups(take_rows(inputs, slice(event_count)))
    jobs = split_into_batches(np.repeat(event_groups, pass_count * sample_count), job_size)

    def run_job(paths: np.ndarray, job_rng: np.random.Generator) -> np.ndarray:
        events, _, samples = np.unravel_index(paths, (event_count, pass_count, sample_count))
        order = job_rng.permuted(np.tile(np.arange(len(variables)), (len(paths), 1)), axis=1)
        steps = np.stack([order + 1, len(variables) - order], axis=1).reshape(-1, len(variables))
        starts = take_rows(inputs, np.repeat(background_indices[events, samples], 2))
        ends = take_rows(inputs, np.repeat(events, 2))
        outputs = _evaluate_paths(function, starts, ends, variables, steps, batch_size)
        gains = np.take_along_axis(np.diff(outputs, axis=1), steps - 1, axis=1)
        return np.c_[gains, outputs[:, 0], outputs[:, -1]].reshape(len(paths), 2, -1).mean(axis=1)

    totals = np.zeros((event_count * pass_count, len(variables) + 2))
    with ThreadPoolExecutor(thread_count) as executor:
        for paths, results in zip(jobs, executor.map(run_job, jobs, rng.spawn(len(jobs))), strict=True):
            rows, offsets = np.unique(paths // sample_count, return_index=True)
            totals[rows] += np.add.reduceat(results, offsets) / sample_count
    by_pass = totals.reshape(event_count, pass_count, -1)
    mean = by_pass.mean(axis=1)
    error = float(np.sqrt(by_pass[..., :-2].var(axis=1, ddof=1).mean() / pass_count)) if pass_count > 1 else None
    return ShapResult(mean[:, :-2], mean[:, -2], mean[:, -1], error)


def _evaluate_paths(
    function: ValueFunction, starts: ArrayDict, ends: ArrayDict, variables: VariableMap, steps: np.ndarray, size: int
) -> np.ndarray:
    """Return `function` after each step [paths, variables + 1], evaluated in batches of `size` rows.

    `steps` [paths, variables] is the step at which each variable switches from `starts` to `ends`.
    """
    has_change = np.zeros((len(steps), len(variables) + 1), bool)
    has_change[:, 0] = True
    switch_steps = {}
    for name, layers in variables.variable_indices.items():
        starts[name] = preserve_padding(ends[name], starts[name])
        switch_steps[name] = steps.astype("int16")[:, layers].max(axis=1)
        changed_indices = np.nonzero(ends[name] != starts[name])
        has_change[changed_indices[0], switch_steps[name][changed_indices]] = True
    # A step that changes no value, as for padding, is not evaluated, so its gain is exactly 0.
    path_indices, step_indices = np.nonzero(has_change)
    outputs = []
    for offset in range(0, len(path_indices), size):
        rows = path_indices[offset : offset + size]
        current_steps = step_indices[offset : offset + size].astype("int16")
        batch = take_rows(ends, rows)
        for name, switch_step in switch_steps.items():
            is_switched = switch_step[rows] <= current_steps.reshape(-1, *[1] * (switch_step.ndim - 1))
            batch[name] = np.where(is_switched, batch[name], starts[name][rows])
        outputs.append(function(batch))
    return np.asarray(np.concatenate(outputs).astype("float64")[has_change.cumsum().reshape(has_change.shape) - 1])


def compute_importance(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each variable's weighted mean absolute attribution, and the standard error of that mean.

    Negative weights subtract, as in a histogram, and a negative mean is reported as 0. If the sum of `weights` is
    not positive by `MIN_WEIGHT_SIGNIFICANCE` standard errors, that mean is undefined and `|weights|` is used.
    """
    weights = weights.astype("float64")
    if weights.sum() <= MIN_WEIGHT_SIGNIFICANCE * np.linalg.norm(weights):
        weights = np.abs(weights)
    weights /= weights.sum()
    mean = weights @ np.abs(values)
    return np.maximum(mean, 0), np.sqrt(weights**2 @ (np.abs(values) - mean) ** 2)
