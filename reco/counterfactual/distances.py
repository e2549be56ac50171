"""Nearest-neighbour distances from images to the real images of another class."""

import numpy as np


def flatten_images(images: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(images.reshape(len(images), -1), posinf=0, neginf=0))


def compute_nearest_distances(
    images: np.ndarray, targets: np.ndarray, real_images: np.ndarray, real_classes: np.ndarray
) -> np.ndarray:
    """Return the Euclidean distance from each image to the nearest of the `real_images` in its target class."""
    from sklearn.metrics import pairwise_distances_argmin_min

    distances = np.zeros(len(images))
    for target in np.unique(targets):
        _, distances[targets == target] = pairwise_distances_argmin_min(
            flatten_images(images[targets == target]), flatten_images(real_images[real_classes == target])
        )
    return distances
