"""The QuAC score: how small a region of a counterfactual suffices to change the predicted class."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MASK_SIZE_COUNT = 32


class MaskCurves(NamedTuple):
    sizes: np.ndarray  # fractions of the image, from 0 to 1
    gains: np.ndarray  # [images, sizes]: the increase in the target class's probability
    min_sizes: np.ndarray  # [images]: the smallest size at which the target class is predicted, or NaN
    ranks: np.ndarray  # [images, height, width]: the smallest size whose mask contains each pixel

    @property
    def scores(self) -> np.ndarray:
        return np.asarray(np.trapezoid(self.gains, self.sizes, axis=1))


def compute_mask_curves(
    classify: Callable[[np.ndarray], np.ndarray],
    images: np.ndarray,
    counterfactuals: np.ndarray,
    targets: np.ndarray,
    attributions: np.ndarray,
    rng: np.random.Generator,
) -> MaskCurves:
    """Copy an increasing number of pixels from each counterfactual into its image, in descending attribution.

    `classify` returns probabilities [images, classes]. Ties are broken at random, to avoid a bias by position.
    """
    by_pixel = attributions.sum(axis=3).reshape(len(images), -1)
    area = by_pixel.shape[1]
    ranks = np.lexsort([rng.random(by_pixel.shape), -by_pixel]).argsort(axis=1).reshape(images.shape[:3])
    sizes = np.r_[np.geomspace(1, area, MASK_SIZE_COUNT), np.linspace(0, area, MASK_SIZE_COUNT // 4 + 1)]
    sizes = np.unique(sizes.round())
    scores = np.stack([classify(np.where(ranks[..., None] < size, counterfactuals, images)) for size in sizes], axis=1)
    target_scores = scores[np.arange(len(images)), :, targets]
    is_target = scores.argmax(axis=2) == targets[:, None]
    min_sizes = np.where(is_target.any(axis=1), sizes[is_target.argmax(axis=1)] / area, np.nan)
    return MaskCurves(sizes / area, target_scores - target_scores[:, :1], min_sizes, (ranks + 1) / area)
