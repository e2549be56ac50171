"""The scaling of raw samples to the unit interval."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.batches import map_tensor_batches
from reco.monitoring.spec import MonitorSpec

MAX_VALUE = 1e30
MIN_VALUE = 1e-30
LOG_OFFSET = 0.01  # added to a ratio, so that a dead pixel has a finite logarithm
# Quantiles use evenly spaced subsamples, since sorting every value would dominate the graph's run time.
MAX_MEDIAN_STEPS = 63
MAX_PERCENTILE_PIXELS = 8191
SAMPLE_TAIL_FRACTION = 0.01
TRAINING_TAIL_FRACTION = 0.001
RANGE_FACTOR = 2.0  # widens the training percentiles, so that a fault can exceed them
MIN_TIME_STEPS = 16
REFERENCE_PREFERENCE = 0.7  # `median` is selected only if its residual is below this fraction of that of `reference`


class Flattening(keras.layers.Layer):
    """Accepts and returns [samples, height, width, channels]. Each channel is clipped, and its logarithm rescaled.

    `percentiles` clips to the sample's percentiles. The other scalings divide by a baseline, then clip to the training
    percentiles. The baseline of `median` is each frequency's median; that of `reference` is the sample's mean times
    each pixel's typical ratio to it. Non-finite pixels and constant channels count as dead, and map to 0.
    """

    def __init__(self, spec: MonitorSpec, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.baseline_axes = (1 + spec.time_axis,) if spec.scaling == "median" else (1, 2)
        self.pixel_count = math.prod(spec.image[:2])
        shape = spec.image if spec.scaling == "reference" else spec.image[2:]
        self.centre = self.add_weight(shape=shape, initializer="zeros", trainable=False)
        self.factor = self.add_weight(shape=shape, initializer="ones", trainable=False)
        self.built = True

    def compute_excess(self, samples: Array) -> Array:
        """Return each pixel's log ratio to, or difference from, a baseline that is estimated from the same sample."""
        values = clean_values(samples, self.spec)
        if self.spec.scaling == "median":
            axis = self.baseline_axes[0]
            steps = ops.moveaxis(_subsample_axis(values, axis, MAX_MEDIAN_STEPS), axis, -1)
            baseline = ops.expand_dims(_find_kth_largest(steps, (steps.shape[-1] + 1) // 2), axis)
        else:
            # One axis at a time, since a long float32 sum accumulates rounding error.
            baseline = ops.sum(ops.sum(values / self.pixel_count, axis=2, keepdims=True), axis=1, keepdims=True)
        if not self.spec.logarithm:
            return values - baseline
        return ops.log(ops.minimum(values / ops.maximum(baseline, MIN_VALUE), MAX_VALUE) + LOG_OFFSET)

    def _scale_by_percentiles(self, samples: Array) -> Array:
        values = clean_values(samples, self.spec)
        channel_count = values.shape[3]
        pixels = _subsample_axis(ops.reshape(values, (-1, self.pixel_count, channel_count)), 1, MAX_PERCENTILE_PIXELS)
        pixels = ops.transpose(pixels, (0, 2, 1))
        rank = 1 + int(SAMPLE_TAIL_FRACTION * pixels.shape[2])
        shape = (-1, 1, 1, channel_count)
        low, high = (ops.reshape(sign * _find_kth_largest(sign * pixels, rank), shape) for sign in (-1, 1))
        if self.spec.logarithm:
            top = ops.maximum(high, MIN_VALUE)
            values, low, high = (ops.log(ops.minimum(raw, top) / top + LOG_OFFSET**2) for raw in (values, low, high))
        return (values - low) / ops.maximum(high - low, 1e-6)

    def adapt(self, samples: np.ndarray) -> None:
        if self.spec.scaling == "percentiles":
            return
        excess = map_tensor_batches(self.compute_excess, samples).astype("float64")
        centre = np.median(excess, axis=0 if self.spec.scaling == "reference" else (0, 1, 2))
        std = np.ones(1)
        if self.spec.scaling == "reference":
            std = excess.std(axis=0)  # for each pixel, since the edge of a map has fewer hits and a larger variance
            std = np.maximum(std, np.median(std[std > 1e-6]) / 2 if (std > 1e-6).any() else 1.0)
        pulls = np.abs((excess - centre) / std).reshape(-1, excess.shape[3])
        half_range = RANGE_FACTOR * np.quantile(pulls, 1 - TRAINING_TAIL_FRACTION, axis=0)
        self.set_weights([centre, 1 / (2 * std * np.where(half_range > 1e-4, half_range, 1.0))])

    def call(self, samples: Array) -> Array:
        if self.spec.scaling == "percentiles":
            scaled = self._scale_by_percentiles(samples)
        else:
            scaled = (self.compute_excess(samples) - self.centre) * self.factor + 0.5
        values = clean_values(samples, self.spec)
        varies = ops.max(values, self.baseline_axes, keepdims=True) > ops.min(values, self.baseline_axes, keepdims=True)
        return ops.where(ops.logical_and(varies, ops.isfinite(samples)), ops.clip(scaled, 0.0, 1.0), 0.0)


def clean_values(samples: Array, spec: MonitorSpec) -> Array:
    """Replace non-finite pixels by 0, and clip the others to the range that the scaling accepts."""
    lower_bound = 0.0 if spec.logarithm else -MAX_VALUE
    return ops.clip(ops.where(ops.isfinite(samples), samples, 0.0), lower_bound, MAX_VALUE)


def _subsample_axis(values: Array, axis: int, max_length: int) -> Array:
    length = values.shape[axis]
    return ops.take(values, np.linspace(0, length - 1, min(length, max_length)).round().astype("int32"), axis=axis)


def _find_kth_largest(values: Array, rank: int) -> Array:
    return ops.min(ops.top_k(values, rank)[0], axis=-1)


def select_scaling(spec: MonitorSpec, samples: np.ndarray, scaling: str | None) -> MonitorSpec:
    """Return `spec` with the time axis and, if `scaling` is None, the scaling that minimise the residual of `samples`.

    `reference` is preferred, since a median also removes a fault that lasts for the entire sample.
    """
    spec = spec.model_copy(update={"logarithm": bool(samples.min() >= 0)})
    if scaling not in (None, "median"):
        return spec.model_copy(update={"scaling": scaling})

    def compute_residual(candidate: MonitorSpec) -> float:
        excess = map_tensor_batches(Flattening(candidate).compute_excess, samples)
        if candidate.scaling == "reference":
            return REFERENCE_PREFERENCE * float(np.abs(excess - np.median(excess, axis=0)).mean())
        return float(np.abs(excess).mean())

    time_axes = [axis for axis in (0, 1) if scaling or spec.image[axis] >= MIN_TIME_STEPS]
    updates: list[dict[str, Any]] = [] if scaling else [{"scaling": "reference"}]
    updates += [{"scaling": "median", "time_axis": axis} for axis in time_axes]
    return min((spec.model_copy(update=update) for update in updates), key=compute_residual)
