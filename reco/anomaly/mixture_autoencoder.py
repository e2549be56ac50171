"""The default autoencoder, which scores the density of an event's code instead of its reconstruction error."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.anomaly.gaussian_mixture import GaussianMixture
from reco.anomaly.linear_code import LinearCode
from reco.anomaly.model import AnomalyModel
from reco.anomaly.spec import AnomalySpec
from reco.layers.batches import map_tensor_batches
from reco.layers.column_scaling import MAX_SCALED, ColumnScaling

BLUR_FRACTION = 0.045  # of an image's side
MAX_BLURRED_SIDE = 24  # in cells
DEFAULT_IMAGE_LATENT = 3
DEFAULT_TABLE_LATENT = 8


@keras.saving.register_keras_serializable(package="jetwright")
class MixtureAutoencoder(AnomalyModel):
    """The score is the negative log density of a linear code, under a Gaussian mixture.

    An image is blurred and encoded in two views: the fourth root, which enhances faint structure, and the square root.
    Each member splits its `latent` dimensions differently between the views.
    """

    def __init__(self, spec: AnomalySpec, latent: int | None = None, members: int = 8, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.options = {"latent": latent, "members": members}
        splits: list[tuple[int, ...]]
        if spec.image:
            self.blurs = [_build_blur_matrix(side) for side in spec.image[:2]]
            self.shape = (*(blur.shape[1] for blur in self.blurs), spec.image[2])
            size = min(latent or DEFAULT_IMAGE_LATENT, math.prod(self.shape))
            splits = [(size - second_size, second_size) for second_size in range(size)]
            splits += [(size - 2, 1)] if size > 2 else []
            self.unit = self.add_weight(shape=spec.image[2:], initializer="ones", trainable=False)
        else:
            self.scale = ColumnScaling()
            self.shape = (1, len(spec.variables), 1)
            size = min(latent or DEFAULT_TABLE_LATENT, len(spec.variables))
            splits = [(size,)]
        self.splits = tuple(splits[index % len(splits)] for index in range(members))
        self.codes = [LinearCode(size) for _ in splits[0]]
        self.mixtures = [GaussianMixture() for _ in range(members)]

    def _compute_views(self, values: Array) -> list[Array]:
        if not self.spec.image:
            return [self.scale(values)]
        pixels = ops.clip(ops.where(ops.isfinite(values), values, 0.0) / self.unit, -MAX_SCALED, MAX_SCALED)
        rows = ops.matmul(ops.transpose(pixels, (0, 3, 2, 1)), self.blurs[0])
        blurred = ops.transpose(ops.matmul(ops.swapaxes(rows, 2, 3), self.blurs[1]), (0, 2, 3, 1))
        blurred = ops.reshape(blurred, (-1, math.prod(self.shape)))
        root = ops.sqrt(ops.abs(blurred))
        return [ops.sign(blurred) * ops.sqrt(root), ops.sign(blurred) * root]

    def _encode_values(self, values: Array) -> tuple[list[Array], Array]:
        """Return each member's latent points, and the last view's reconstruction penalty."""
        outputs = [layer(view) for layer, view in zip(self.codes, self._compute_views(values), strict=True)]
        codes, penalties = zip(*outputs, strict=True)
        slices = ([code[:, :size] for code, size in zip(codes, split, strict=True) if size] for split in self.splits)
        return [ops.concatenate(member_slices, axis=1) for member_slices in slices], penalties[-1]

    def score_members(self, values: Array) -> Array:
        points, penalty = self._encode_values(values)
        return ops.stack([mixture(points[index]) + penalty for index, mixture in enumerate(self.mixtures)], axis=1)

    def adapt(self, values: np.ndarray, seed: int) -> None:
        if self.spec.image:
            self.unit.assign(np.abs(np.nan_to_num(values[:1000], posinf=0, neginf=0)).mean(axis=(0, 1, 2)).clip(1e-30))
        else:
            self.scale.adapt(values)
        views = map_tensor_batches(lambda batch: ops.stack(self._compute_views(batch), axis=1), values)
        for code, view in zip(self.codes, views.swapaxes(0, 1), strict=True):
            code.adapt(view, seed)
        points = map_tensor_batches(lambda batch: ops.concatenate(self._encode_values(batch)[0], axis=1), values)
        offsets = np.cumsum(list(map(sum, self.splits)))[:-1]
        for index, member_points in enumerate(np.split(points, offsets, axis=1)):
            self.mixtures[index].adapt(member_points, (seed + index) % 2**31)

    def reconstruct_images(self, values: Array) -> tuple[Array, Array]:
        """Return the first view and its reconstruction, as images."""
        view = self._compute_views(values)[0]
        shape = (-1, *self.shape)
        return ops.reshape(view, shape), ops.reshape(self.codes[0].reconstruct_rows(view), shape)


def _build_blur_matrix(side: int) -> np.ndarray:
    """Return a Gaussian blur [side, cells], truncated at four standard deviations and sampled on a coarser grid."""
    centres = np.linspace(0, side - 1, min(side, MAX_BLURRED_SIDE))
    pulls = (np.arange(side)[:, None] - centres) / max(BLUR_FRACTION * side, 0.3)
    return np.asarray(np.exp(-(pulls**2) / 2) * (np.abs(pulls) <= 4), "float32")
