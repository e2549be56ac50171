"""The parity check: a numerical comparison of an export with its Keras model."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jetwright.arrays import ArrayDict, count_rows
from jetwright.errors import ExportError

log = logging.getLogger("jetwright")

type Runner = Callable[[ArrayDict], ArrayDict]

RELATIVE_TOLERANCE = 1e-4  # of the value, plus the same fraction of its column's 99th percentile
ABSOLUTE_TOLERANCE = 1e-6
RELATIVE_PERTURBATION = 2e-6  # about 20 times the float32 epsilon
MAX_UNSTABLE_FRACTION = 0.02


def has_empty_axis(batch: ArrayDict) -> bool:
    return any(not values.size for values in batch.values())


def perturb_batch(batch: ArrayDict, rng: np.random.Generator) -> ArrayDict:
    """Multiply each non-integer float by an independent random factor within `RELATIVE_PERTURBATION` of 1."""

    def perturb_array(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f":
            return values
        with np.errstate(over="ignore"):
            perturbed = (values * (1 + RELATIVE_PERTURBATION * rng.uniform(-1, 1, values.shape))).astype(values.dtype)
        return np.where(values == np.round(values), values, perturbed)

    return {name: perturb_array(values) for name, values in batch.items()}


@dataclass(frozen=True)
class ParityReference:
    """Keras's outputs for the samples, and the relative tolerance within which an export must match them."""

    run_keras: Runner
    samples: Sequence[ArrayDict]
    expected_outputs: Sequence[ArrayDict]
    tolerance: float = RELATIVE_TOLERANCE
    allow_empty_axis_errors: bool = False  # if set, an exception on an axis of length 0 is logged as a warning

    def compute_absolute_tolerance(self, name: str) -> np.ndarray:
        """Return one tolerance for each column if the output `name` is 2D with a fixed width, and else a scalar."""
        arrays = [outputs[name] for outputs in self.expected_outputs]
        is_table = arrays[0].ndim == 2 and len({array.shape[1:] for array in arrays}) == 1
        row_shape = arrays[0].shape[1:] if is_table else ()
        rows = [array.astype("float64").reshape(-1, *row_shape) for array in arrays if array.size]
        magnitudes = np.abs(np.concatenate(rows or [np.zeros(1)]))
        # A quantile instead of the maximum, so that one outlier does not inflate the tolerance.
        scale = np.quantile(np.where(np.isfinite(magnitudes), magnitudes, 0), 0.99, axis=0, method="lower")
        return np.asarray(self.tolerance * scale + ABSOLUTE_TOLERANCE)

    def find_mismatches(self, actual: np.ndarray, expected: np.ndarray, absolute_tolerance: np.ndarray) -> np.ndarray:
        if expected.dtype.kind != "f":
            return np.asarray(actual != expected)
        return ~np.isclose(actual, expected, rtol=self.tolerance, atol=absolute_tolerance, equal_nan=True)

    def check_parity(self, label: str, candidate: Runner) -> dict[str, float | int]:
        """Raise `ExportError` unless `candidate` matches Keras. Return the counts and the largest difference.

        A mismatch is tolerated only in a row where Keras's output changes as much under `perturb_batch`, as at a tie
        between two classes, and only in `MAX_UNSTABLE_FRACTION` of the rows.
        """
        numeric_names = [name for name, values in self.expected_outputs[0].items() if values.dtype.kind in "fiub"]
        tolerances = {name: self.compute_absolute_tolerance(name) for name in numeric_names}
        row_count = sum(map(count_rows, self.samples))
        max_difference = 0.0
        unstable_count = 0
        for batch, expected_outputs in zip(self.samples, self.expected_outputs, strict=True):
            shapes = ", ".join(f"{name} {list(values.shape)}" for name, values in batch.items())
            try:
                outputs = candidate(batch)
            except Exception as error:
                if self.allow_empty_axis_errors and has_empty_axis(batch):
                    log.warning("%s fails on %s. Pad an empty axis before calling it.", label, shapes)
                    continue
                raise ExportError(f"{label} fails on {shapes}: {error}") from error
            for name, expected in expected_outputs.items():
                actual = outputs[name]
                if actual.shape != expected.shape:
                    raise ExportError(
                        f"{label} returns {name} of shape {actual.shape} on {shapes}; Keras returns {expected.shape}."
                    )
                mismatches = self.find_mismatches(actual, expected, tolerances.get(name, np.zeros(1)))
                if mismatches.any():
                    unstable_count += int(mismatches.any(axis=tuple(range(1, mismatches.ndim))).sum())
                    exceeds_limit = unstable_count > max(1, MAX_UNSTABLE_FRACTION * row_count)
                    if exceeds_limit or not self._is_unstable(batch, name, actual, expected, mismatches):
                        raise ExportError(
                            f"{label} returns {name} = {actual[mismatches][0]} where Keras returns "
                            f"{expected[mismatches][0]}, on {shapes}."
                        )
                if expected.dtype.kind == "f":
                    mask = np.isfinite(expected) & ~mismatches
                    max_difference = max(max_difference, float(np.abs(actual[mask] - expected[mask]).max(initial=0)))
        counts = {"samples": len(self.samples), "rows": row_count}
        return {**counts, "largest_difference": max_difference, "unstable_rows": unstable_count}

    def _is_unstable(
        self, batch: ArrayDict, name: str, actual: np.ndarray, expected: np.ndarray, mismatches: np.ndarray
    ) -> bool:
        if expected.dtype.kind not in "fiub" or not np.isfinite(actual[mismatches]).all():
            return False
        rng = np.random.default_rng(0)
        max_change = np.zeros(expected.shape)
        with np.errstate(invalid="ignore"):
            for _ in range(8):
                perturbed_output = self.run_keras(perturb_batch(batch, rng))[name]
                if perturbed_output.shape == expected.shape:
                    max_change = np.fmax(max_change, np.abs(perturbed_output.astype("float64") - expected))
            return bool((np.abs(actual.astype("float64") - expected)[mismatches] <= 2 * max_change[mismatches]).all())
