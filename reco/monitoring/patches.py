"""Patch extraction, and the augmentation of samples."""

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.monitoring.resnet import ResNet
from reco.monitoring.spec import BACKBONES, MonitorSpec

CELLS_PER_SIDE = 8  # of a patch, after the stem


def build_patch_resnet(spec: MonitorSpec) -> ResNet:
    width, block_count = BACKBONES[spec.backbone]
    return ResNet(spec.patch // CELLS_PER_SIDE, [width, 2 * width], block_count)


def get_patch_indices(spec: MonitorSpec, axis: int) -> np.ndarray:
    """Return the concatenated pixel indices of the patches along `axis` of an image."""
    side = spec.image[axis]
    starts = np.linspace(0, max(side - spec.patch, 0), spec.grid[axis]).round()
    return np.asarray((starts[:, None] + np.arange(spec.patch)) % side, "int32").ravel()


def extract_patches(samples: Array, spec: MonitorSpec) -> Array:
    """Return [samples * patches, patch, patch, channels]. Patches overlap if `spec.patch` does not divide a side."""
    for axis, side in enumerate(spec.image[:2]):
        if side % spec.patch:
            samples = ops.take(samples, get_patch_indices(spec, axis), axis + 1)
    rows = ops.reshape(samples, (-1, spec.patch, spec.grid[1], spec.patch * spec.image[2]))
    return ops.reshape(ops.transpose(rows, (0, 2, 1, 3)), (-1, spec.patch, spec.patch, spec.image[2]))


def pool_features(stage_maps: list[Array]) -> Array:
    """Concatenate the spatial means of every stage's feature maps [patches, features]."""
    return ops.concatenate([ops.mean(maps, axis=(1, 2)) for maps in stage_maps], axis=1)


def shift_randomly(samples: Array, spec: MonitorSpec, seeds: keras.random.SeedGenerator, mirror: bool) -> Array:
    """Shift a batch by a few pixels, with reflected edges. If `mirror`, reverse a spectrogram's time at random."""
    for axis, side in enumerate(spec.image[:2]):
        draws = keras.random.uniform((2,), seed=seeds)
        max_shift = min(spec.patch // CELLS_PER_SIDE, side // 32)
        indices = ops.arange(side, dtype="float32") + ops.floor(draws[0] * (2 * max_shift + 1)) - max_shift
        indices = side - 1 - ops.abs(side - 1 - ops.abs(indices))
        if mirror and spec.scaling == "median" and axis == spec.time_axis:
            indices = ops.where(draws[1] < 0.5, indices, side - 1 - indices)
        samples = ops.take(samples, ops.cast(indices, "int32"), axis=axis + 1)
    return samples
