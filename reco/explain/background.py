"""Background samples: the other events that supply the values of a removed variable."""

import numpy as np

from jetwright.arrays import ArrayDict, count_rows
from reco.explain.variables import is_present_object


def count_objects(inputs: ArrayDict) -> np.ndarray:
    """Return each event's object count in the first collection, or 0 if `inputs` has no collection."""
    objects = next((values for values in inputs.values() if values.ndim == 3), None)
    return np.zeros(count_rows(inputs), int) if objects is None else is_present_object(objects).sum(axis=1)


def assign_event_groups(inputs: ArrayDict) -> np.ndarray:
    """Return each event's group index. A model evaluates events with one object count and one fold fastest together."""
    keys = np.c_[count_objects(inputs), inputs.get("fold", np.zeros(count_rows(inputs)))]
    return np.unique(keys, axis=0, return_inverse=True)[1]


def split_into_batches(groups: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Return indices into `groups`, in batches of at most `batch_size` rows with the same group index."""
    members = (np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups)))
    return [batch for rows in members for batch in np.split(rows, range(batch_size, len(rows), batch_size))]


def draw_background_indices(
    inputs: ArrayDict, event_count: int, sample_count: int, rng: np.random.Generator, same_for_all: bool = False
) -> np.ndarray:
    """Return [event_count, sample_count]: for each of the first events, random events with the same object count.

    If `same_for_all` is set, events with equal object counts have the same background samples.
    """
    object_counts = count_objects(inputs)
    indices = np.zeros((event_count, sample_count), int)
    for object_count in np.unique(object_counts[:event_count]):
        rows = np.flatnonzero(object_counts[:event_count] == object_count)
        pool = rng.permutation(np.flatnonzero(object_counts == object_count))
        indices[rows] = np.resize(pool, (1 if same_for_all else len(rows), sample_count))
    return indices


def preserve_padding(values: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return one input's `background`, but `values` for each object that is padding in either."""
    if values.ndim != 3:
        return background
    return np.where((is_present_object(values) & is_present_object(background))[..., None], background, values)
