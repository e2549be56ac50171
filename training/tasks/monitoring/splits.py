"""A stratified split, which puts every class of a small data set in every split."""

import numpy as np

from reco.events.hashing import TEST, TRAIN, VALIDATION, splitmix64

# (validation, test). The normal validation samples include the calibration samples, so their fraction is large.
FAULT_FRACTIONS = (0.12, 0.2)
NORMAL_FRACTIONS = (0.4, 0.2)
NORMAL_FRACTIONS_WITH_TEST_SET = (0.5, 0.0)
CALIBRATION_FRACTION = 2 / 3  # of the normal validation samples
UNASSIGNED = -1


def _shuffle_distinct_keys(keys: np.ndarray) -> np.ndarray:
    distinct_keys = np.unique(keys)
    return distinct_keys[np.argsort(splitmix64(distinct_keys))]


def select_calibration_samples(keys: np.ndarray, is_normal: np.ndarray) -> np.ndarray:
    """Return the mask of the validation samples that are reserved for the threshold. Equal `keys` stay together."""
    normal_keys = _shuffle_distinct_keys(keys[is_normal])
    return np.asarray(is_normal & np.isin(keys, normal_keys[: int(CALIBRATION_FRACTION * len(normal_keys))]))


def split_by_class(keys: np.ndarray, labels: np.ndarray, is_test: np.ndarray) -> np.ndarray:
    """Return TRAIN, VALIDATION or TEST for each sample, by the rank of its hashed key within its rarest class.

    Samples with equal `keys` get the same split. `is_test` marks a predefined test set of normal samples.
    """
    splits = np.where(is_test, TEST, UNASSIGNED)
    classes = [(labels[:, index], FAULT_FRACTIONS) for index in np.argsort(labels.sum(axis=0), kind="stable")]
    classes.append((~labels.any(axis=1), NORMAL_FRACTIONS_WITH_TEST_SET if is_test.any() else NORMAL_FRACTIONS))
    for class_mask, fractions in classes:
        class_keys = _shuffle_distinct_keys(keys[class_mask & (splits == UNASSIGNED)])
        counts = [max(1, round(fraction * len(class_keys))) if fraction else 0 for fraction in fractions]
        for split, split_keys in zip((VALIDATION, TEST, TRAIN), np.split(class_keys, np.cumsum(counts)), strict=True):
            splits[(splits == UNASSIGNED) & np.isin(keys, split_keys)] = split
    return splits
