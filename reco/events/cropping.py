"""Cropping of the rare events with far more objects than the others, which would widen a whole padded sample."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from reco.events.container import Events

TYPICAL_QUANTILE = 0.99  # of the events' widths; hence at most 1% of a stratum are outliers
# A list is an outlier if its length exceeds both MIN_OUTLIER_WIDTH and OUTLIER_FACTOR times the typical length.
MIN_OUTLIER_WIDTH = 32
OUTLIER_FACTOR = 4


class OutlierCropper:
    """Tracks the widths of a sample's collections, and crops the outliers to the width of the other events.

    An event's width is the index of its last object plus one. A sample without outliers is not modified.

    Args:
        min_widths: For each collection, the number of hardest objects that a cropped event must retain.
    """

    def __init__(self, min_widths: Mapping[str, int]) -> None:
        self.min_widths = min_widths
        self.widths: dict[str, int] = {}  # of each collection, without the outliers
        self._histograms: dict[str, dict[int, Counter[int]]] = {}  # of event widths, by collection and stratum
        self._padded_widths: dict[str, set[int]] = {}

    def update(self, events: Events, strata: np.ndarray | None = None) -> None:
        """Add `events` to the statistics. An event is compared only with the events of its stratum."""
        strata = np.zeros(len(events), "int8") if strata is None else strata
        for name, objects in events.collections.items():
            event_widths = _measure_widths(objects)
            histograms = self._histograms.setdefault(name, defaultdict(Counter))
            for stratum in np.flatnonzero(np.bincount(strata)).tolist():
                counts = np.bincount(event_widths[strata == stratum])
                histograms[stratum].update({width: int(counts[width]) for width in np.flatnonzero(counts).tolist()})
            self._padded_widths.setdefault(name, set()).add(objects.shape[1])
            threshold = get_outlier_threshold(max(map(_get_typical_width, histograms.values()), default=0))
            regular = (width for width in self._padded_widths[name].union(*histograms.values()) if width <= threshold)
            self.widths[name] = max(1, self.min_widths.get(name, 1), *regular)

    def partition(self, events: Events) -> tuple[Events, Events]:
        """Return the regular events without excess padding, and the outliers with all their objects."""
        wide_collections = self._select_wide_collections(events)
        if not wide_collections:
            return events, events[np.arange(0)]
        excess_pts = [objects[:, self.widths[name] :, 0] for name, objects in wide_collections.items()]
        is_outlier = np.any([pt.any(axis=1) for pt in excess_pts], axis=0)
        narrowed = {name: objects[:, : self.widths[name]] for name, objects in wide_collections.items()}
        return dataclasses.replace(events, inputs=events.inputs | narrowed)[~is_outlier], events[is_outlier]

    def update_and_partition(self, events: Events, strata: np.ndarray | None = None) -> list[Events]:
        """Call `update`, and return the non-empty results of `partition`."""
        self.update(events, strata)
        return list(filter(len, self.partition(events)))

    def crop(self, events: Events) -> Events:
        for name in self._select_wide_collections(events):
            events = _crop_collection(events, name, self.widths[name])
        return events

    def concatenate(self, chunks: Iterable[Events]) -> Events:
        return Events.concatenate(list(map(self.crop, chunks)))

    def _select_wide_collections(self, events: Events) -> dict[str, np.ndarray]:
        return {name: objects for name, objects in events.collections.items() if objects.shape[1] > self.widths[name]}


def _measure_widths(objects: np.ndarray) -> np.ndarray:
    positions = np.arange(1, objects.shape[1] + 1, dtype="int32")
    return np.asarray(np.where(objects[..., 0] != 0, positions, 0).max(axis=1, initial=0))


def _get_typical_width(histogram: Counter[int]) -> int:
    """Return the TYPICAL_QUANTILE, rounded down so that it is never the largest of several widths."""
    widths = sorted(histogram)
    cumulative_counts = np.cumsum([histogram[width] for width in widths])
    return widths[np.searchsorted(cumulative_counts, int(TYPICAL_QUANTILE * (histogram.total() - 1)), "right")]


def _crop_collection(events: Events, name: str, width: int) -> Events:
    """In each event wider than `width`, retain the `width` hardest objects and any truth-matched jets.

    The retained objects are sorted by descending pt, and `truth` is reindexed to match.
    """
    objects = events.inputs[name]
    rows = np.flatnonzero(objects[:, width:, 0].any(axis=1))
    if not len(rows):
        return dataclasses.replace(events, inputs=events.inputs | {name: objects[:, :width].copy()})
    outliers = objects[rows]
    tie_breaker = 3 * outliers[..., 1] + 1.1 * outliers[..., 2]  # as in HardestObjects
    order = np.lexsort([-tie_breaker, -outliers[..., 0]], axis=1)
    is_retained = np.tile(np.arange(objects.shape[1]) < width, (len(rows), 1))
    truth = events.truth
    if name == "jets" and truth is not None and truth.ndim == 2:
        is_match = truth[rows, :, None] == order[:, None, :]  # [outliers, products, sorted jets]
        is_retained |= is_match.any(axis=1)
        new_indices = np.take_along_axis(is_retained.cumsum(axis=1) - 1, is_match.argmax(axis=2), axis=1)
        truth = truth.copy()
        truth[rows] = np.where(truth[rows] >= 0, new_indices, -1)
    cropped = np.pad(objects[:, :width], [(0, 0), (0, int(is_retained.sum(axis=1).max()) - width), (0, 0)])
    outlier_indices, ranks = np.nonzero(is_retained)
    positions = (is_retained.cumsum(axis=1) - 1)[is_retained]
    cropped[rows[outlier_indices], positions] = outliers[outlier_indices, order[outlier_indices, ranks]]
    counts = events.original_counts.get(name, np.zeros(len(events), "int32")).copy()
    counts[rows] = events.count_objects(name)[rows]
    inputs = events.inputs | {name: cropped}
    original_counts = events.original_counts | {name: counts}
    return dataclasses.replace(events, inputs=inputs, truth=truth, original_counts=original_counts)


def get_outlier_threshold(typical_width: float) -> float:
    return max(MIN_OUTLIER_WIDTH, OUTLIER_FACTOR * typical_width)
