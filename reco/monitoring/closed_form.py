"""Detectors that are fitted in closed form, for faults that are too small or too weak for a patch's features."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from jetwright.arrays import Array, ArrayDict, map_batches
from reco.monitoring.flattening import MIN_VALUE, clean_values
from reco.monitoring.neighbour_distance import NeighbourDistance
from reco.monitoring.patches import get_patch_indices
from reco.monitoring.pca_distance import PcaDistance
from reco.monitoring.periodogram import Periodogram, average_in_bands
from reco.monitoring.pulls import MAX_PULL, Pulls
from reco.monitoring.spec import MonitorSpec

WINDOWS_PER_PATCH = {"small_regions": 6, "large_regions": 2}  # along each side
MAX_PCA_SIDE = 32
BATCH_VALUES = 1 << 20
PULL_LIMIT = 4.0  # in mean absolute pulls; limits the contribution of interference to a sum over pixels
MIN_NOISE = 0.05
SQUARE_OFFSET = 0.1  # bounds the logarithm of a squared statistic, which is of order 1 for a normal sample
FILTER_RADIUS = 2  # in frequency channels
BANDPASS_OFFSET = 0.01
# Where normal images vary in shape, only the distances between entire images separate faults, and by a small margin.
IMAGE_SENSITIVITY = 1.5

DETECTORS = {
    "rows": Pulls,
    "columns": Pulls,
    **dict.fromkeys(WINDOWS_PER_PATCH, Pulls),
    "waves": Periodogram,
    "image": PcaDistance,
    "summary": PcaDistance,
}
MAP_DETECTORS = {"nearest_image": NeighbourDistance}
BANDPASS_DETECTORS = {"bandpass_lines": Pulls, "bandpass_waves": Periodogram, "bandpass": PcaDistance}


def _build_windows(length: int, count: int) -> np.ndarray:
    """Return the weights [length, count] of evenly spaced, overlapping Gaussian windows."""
    spacing = length / count
    offsets = np.arange(length)[:, None] + 0.5 - (np.arange(count) + 0.5) * spacing
    weights = np.exp(-0.5 * (offsets / (0.7 * max(spacing, 1))) ** 2)
    weights[weights < 1e-6] = 0  # subnormal numbers slow a matrix product down
    return np.asarray(weights / weights.sum(axis=0), "float32")


def _average_in_windows(maps: Array, counts: list[int]) -> Array:
    row_windows, column_windows = map(_build_windows, maps.shape[2:], counts, strict=True)
    return ops.matmul(row_windows.T, ops.matmul(maps, column_windows))


def _compute_mean(maps: Array) -> Array:
    """Average one axis at a time, since a long float32 sum accumulates rounding error."""
    return ops.mean(ops.mean(maps, axis=3, keepdims=True), axis=2, keepdims=True)


def _append_channel_mean(maps: Array) -> Array:
    return ops.concatenate([maps, ops.mean(maps, axis=1, keepdims=True)], axis=1) if maps.shape[1] > 1 else maps


def _to_log_amplitude(squares: Array) -> Array:
    return ops.log(squares + SQUARE_OFFSET) / 2


def _gather_neighbours(profile: Array) -> Array:
    """Append an axis with the values within `FILTER_RADIUS` along the last axis."""
    padded_indices = np.pad(np.arange(profile.shape[3], dtype="int32"), FILTER_RADIUS, "reflect")
    return ops.take(profile, sliding_window_view(padded_indices, 2 * FILTER_RADIUS + 1).copy(), axis=3)


def _remove_peaks(profile: Array) -> Array:
    """Apply a morphological opening along the last axis."""
    return ops.max(_gather_neighbours(ops.min(_gather_neighbours(profile), axis=4)), axis=4)


class ClosedFormDetectors(keras.layers.Layer):
    """Raw and flattened samples → log scores [samples, rows, columns, detectors] and a signature [samples, any].

    The signature describes a fault independently of its position: it has each detector's largest score, and the log
    power in a few frequency bands. A detector reads one view [samples, channels, any, any] of the sample.
    """

    def __init__(self, spec: MonitorSpec, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.is_spectrogram = spec.scaling == "median"
        self.unit = self.add_weight(shape=(spec.image[2], 1, 1), initializer="ones", trainable=False)
        self.pixel_pulls = Pulls()
        detector_types = DETECTORS | (BANDPASS_DETECTORS if self.is_spectrogram else MAP_DETECTORS)
        self.detectors: dict[str, Any] = {name: detector_type() for name, detector_type in detector_types.items()}

    def get_sensitivities(self) -> list[float]:
        """Return the factor for each detector's standardised score. The first detector is the largest pixel pull."""
        favoured = () if self.is_spectrogram else ("image", "nearest_image")
        return [IMAGE_SENSITIVITY if name in favoured else 1.0 for name in ("pixels", *self.detectors)]

    def _compute_base_views(self, raw_samples: Array, flattened: Array) -> dict[str, Array]:
        """Return the `pixels` with a stabilised variance, each channel's `level`, and a spectrogram's `profile`."""
        values = clean_values(raw_samples, self.spec)
        if self.is_spectrogram:
            values = ops.expand_dims(ops.mean(values, axis=1 + self.spec.time_axis), 1)
        values = ops.transpose(values, (0, 3, 1, 2))
        level = _compute_mean(values)
        if self.spec.logarithm:
            level = ops.maximum(level, MIN_VALUE)
            ratios = values / level
            values = ops.log(ratios + BANDPASS_OFFSET) if self.is_spectrogram else ops.sqrt(ratios)
            level = ops.log(level)
        else:
            values = ops.clip((values - level) / self.unit, -MAX_PULL, MAX_PULL)
            level = ops.clip(level / ops.mean(self.unit), -MAX_PULL, MAX_PULL)
        if not self.is_spectrogram:
            return {"pixels": values, "level": level}
        relative_level = level - ops.mean(level, axis=1, keepdims=True)  # a spectrogram's overall gain is arbitrary
        return {"pixels": ops.transpose(flattened, (0, 3, 1, 2)), "level": relative_level, "profile": values}

    def _compute_bandpass_views(self, profile: Array) -> dict[str, Array]:
        """`profile` is the mean over time, which the flattening removes. Interference lines are a separate view."""
        profile = _append_channel_mean(profile)
        trend = ops.mean(_gather_neighbours(_remove_peaks(profile)), axis=4)
        smooth = trend + _remove_peaks(profile - trend)  # without the trend, the filter is not biased on a slope
        smooth_centred = smooth - _compute_mean(smooth)
        taper = np.hanning(profile.shape[3] + 2)[1:-1].astype("float32")
        lines = profile - smooth
        return {
            "bandpass_lines": ops.swapaxes(lines, 2, 3) if self.spec.time_axis else lines,
            "bandpass_waves": ops.concatenate([smooth_centred + lines, smooth_centred], axis=1) * taper,
            "bandpass": smooth_centred,
        }

    def _compute_views(self, raw_samples: Array, flattened: Array) -> dict[str, Array]:
        base = self._compute_base_views(raw_samples, flattened)
        pulls = self.pixel_pulls(base["pixels"])
        noise = _compute_mean(ops.abs(pulls)) + MIN_NOISE
        pulls = pulls / noise  # makes the pulls independent of the exposure
        limited = ops.clip(pulls, -PULL_LIMIT, PULL_LIMIT)
        combined = ops.mean(limited, axis=1, keepdims=True)
        views = {
            "pixels": pulls,
            "combined": combined,
            "rows": _append_channel_mean(ops.mean(limited, axis=3, keepdims=True)),
            "columns": _append_channel_mean(ops.mean(limited, axis=2, keepdims=True)),
            "waves": combined,
            "image": _average_in_windows(base["pixels"], [min(side, MAX_PCA_SIDE) for side in self.spec.image[:2]]),
            "summary": ops.concatenate([base["level"], ops.log(noise)], axis=1),
        }
        for name, count in WINDOWS_PER_PATCH.items():
            views[name] = _average_in_windows(combined, [count * patch_count for patch_count in self.spec.grid])
        if self.is_spectrogram:
            return views | self._compute_bandpass_views(base["profile"])
        return views | {"nearest_image": views["image"]}

    def adapt(self, raw_samples: np.ndarray, flattened: np.ndarray) -> None:
        """Fit every detector to normal samples."""
        std = raw_samples.std(axis=(1, 2), dtype="float64").mean(axis=0)
        self.unit.assign(np.where(std > 0, std, 1.0)[:, None, None])

        def collect_views(compute_views: Callable[[Array, Array], dict[str, Array]], names: Iterable[str]) -> ArrayDict:
            def compute_batch(batch: ArrayDict) -> ArrayDict:
                views = compute_views(*(ops.convert_to_tensor(samples, "float32") for samples in batch.values()))
                return {name: ops.convert_to_numpy(views[name]) for name in names}

            batch_size = max(1, BATCH_VALUES // raw_samples[0].size)
            return map_batches(compute_batch, {"raw": raw_samples, "flattened": flattened}, batch_size)

        self.pixel_pulls.adapt(collect_views(self._compute_base_views, ["pixels"])["pixels"])
        for name, view in collect_views(self._compute_views, self.detectors).items():
            self.detectors[name].adapt(view)

    def _reduce_to_patches(
        self, maps: Array, reduce: Callable[..., Array], windows_per_patch: int | None = None
    ) -> Array:
        """Reduce [samples, rows, columns] over each patch. An axis of length 1 is retained."""
        for axis in (2, 1):
            if maps.shape[axis] > 1:
                if not windows_per_patch and maps.shape[axis] % self.spec.patch:
                    maps = ops.take(maps, get_patch_indices(self.spec, axis - 1), axis=axis)
                patch_shape = (self.spec.grid[axis - 1], windows_per_patch or self.spec.patch)
                maps = reduce(
                    ops.reshape(maps, (-1, *maps.shape[1:axis], *patch_shape, *maps.shape[axis + 1 :])), axis + 1
                )
        return maps

    def call(self, raw_samples: Array, flattened: Array) -> tuple[Array, Array]:
        views = self._compute_views(raw_samples, flattened)
        outputs = {name: detector(views[name]) for name, detector in self.detectors.items()}
        squares = [self._reduce_to_patches(ops.max(ops.square(views["pixels"]), axis=1), ops.max)]
        for name, detector in self.detectors.items():
            output = outputs[name]
            if isinstance(detector, Pulls):
                cell_squares = ops.max(ops.square(output), axis=1)
                squares.append(self._reduce_to_patches(cell_squares, ops.max, WINDOWS_PER_PATCH.get(name)))
            else:
                maximum = ops.max(output, axis=(1, 2, 3)) if isinstance(detector, Periodogram) else output
                squares.append(ops.reshape(maximum, (-1, 1, 1)))
        # A statistic of an entire row, column or sample is assigned in full to its patch with the largest pulls.
        energy = self._reduce_to_patches(ops.square(views["combined"][:, 0]), ops.mean) + MIN_NOISE
        heat_maps = []
        for square in squares:
            axes = [axis for axis in (1, 2) if square.shape[axis] == 1]
            heat_maps.append(square * energy / ops.max(energy, axes, keepdims=True) if axes else square)
        scores = _to_log_amplitude(ops.stack(heat_maps, axis=3))
        band_scores = _to_log_amplitude(average_in_bands(outputs["waves"]))
        return scores, ops.concatenate([ops.max(scores, axis=(1, 2)), band_scores], axis=1)
