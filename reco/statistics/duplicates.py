"""Identical rows of a table, which are either copies of one event or coincidences of coarsely rounded values."""

from typing import NamedTuple

import numpy as np

SHUFFLE_BLOCK_COUNT = 50
MAX_COINCIDENCE_FRACTION = 0.001  # below it, dropping every repeated row loses a negligible fraction of real events


class Duplicates(NamedTuple):
    occurrences: np.ndarray  # for each row, the number of identical rows before it
    is_coarse: bool  # distinct events are often identical
    exceeds_chance: bool  # coincidences cannot explain the number of repeated rows


def count_occurrences(values: np.ndarray) -> np.ndarray:
    """Return the number of earlier identical rows for each row of `values` [rows, columns]."""
    import pandas as pd

    hashes = pd.util.hash_pandas_object(pd.DataFrame(values), index=False)
    return np.asarray(hashes.groupby(hashes, sort=False).cumcount())


def find_duplicates(values: np.ndarray) -> Duplicates:
    """Compare the repeated rows of `values` [events, 1 + variables], mass first, with those expected by chance."""
    occurrences = count_occurrences(values)
    if not (repeat_count := np.count_nonzero(occurrences)):
        return Duplicates(occurrences, False, False)
    distinct = values[occurrences == 0]
    if _count_coincidences(distinct) <= MAX_COINCIDENCE_FRACTION * len(distinct):
        return Duplicates(occurrences, False, True)
    expected = _count_coincidences(values)
    return Duplicates(occurrences, True, repeat_count > 1.05 * expected + 5 * np.sqrt(expected))


def _count_coincidences(values: np.ndarray) -> int:
    """Count repeated rows after shuffling the mass among events of similar mass, which retains its correlations."""
    rng = np.random.default_rng(0)
    shuffled = values[np.argsort(values[:, 0], kind="stable")]
    for block in np.array_split(shuffled, SHUFFLE_BLOCK_COUNT):
        rng.shuffle(block[:, 0])
    return int(np.count_nonzero(count_occurrences(shuffled)))
