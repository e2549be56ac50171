"""Scan for axis-aligned boxes in which data exceed a reference.

A box is an array [inputs, 2] of indices into `EDGES`.
"""

import itertools
from collections.abc import Iterable
from operator import itemgetter

import numpy as np
from scipy.special import comb

EDGES = np.r_[-np.inf, -3.1, -2.7, -2.35, np.linspace(-2, 2, 17), 2.35, 2.7, 3.1, np.inf]
BIN_COUNT = len(EDGES) - 1
INTERVALS = np.transpose(np.triu_indices(len(EDGES), 1))  # every interval of bins
# Pairs of inputs are scanned on a subset of the intervals, whose stride grows with their length.
SEED_INTERVALS = np.array(
    [
        (start, start + length)
        for length in (1, 2, 3, 4, 6, 8, 10, 13, 16, 20, BIN_COUNT)
        for start in (*range(0, BIN_COUNT - length, 1 + length // 5), BIN_COUNT - length)
    ]
)
MAX_SEEDS = 24
MAX_REFINED_SEEDS = 6
SEEDS_PER_PAIR = 4
SHAPE_ERROR = 0.03  # relative, of the reference; a broad, small excess is more probably mismodelling than a signal
CUT_COST = 2.5  # in log likelihood: approximately the gain of the best cut on an uninformative input
MAX_BOXES = 3
MIN_GAIN_FRACTION = 0.5  # a box is dropped if its gain is below this fraction of the best gain

type ScoredBox = tuple[float, np.ndarray]


def _build_indicators(intervals: np.ndarray) -> np.ndarray:
    """Return the matrix [bins, intervals] that sums a histogram over each of `intervals`."""
    bins = np.arange(BIN_COUNT)[:, None]
    return np.asarray((intervals[:, 0] <= bins) & (bins < intervals[:, 1]), "float32")


_INDICATORS = _build_indicators(INTERVALS)
_SEED_INDICATORS = _build_indicators(SEED_INTERVALS)
_SEED_LENGTHS = _SEED_INDICATORS.sum(axis=0)
# Whether two intervals overlap too much for separate seeds.
_IS_OVERLAPPING = np.maximum.outer(_SEED_LENGTHS, _SEED_LENGTHS) <= 3 * _SEED_INDICATORS.T @ _SEED_INDICATORS


def has_cut(box: np.ndarray) -> np.ndarray:
    """Return the mask of the inputs that `box` restricts."""
    return np.asarray(box[:, 1] - box[:, 0] < BIN_COUNT)


class BoxScanner:
    """`inputs` is [inputs, events]. `reference_variance` is the reference's variance per expected event."""

    def __init__(self, inputs: np.ndarray, is_data: np.ndarray, weights: np.ndarray, reference_variance: float) -> None:
        self.weights = weights
        self.reference_variance = reference_variance
        self.bins = np.zeros(inputs.shape, "uint8")
        for edge in EDGES[1:-1].tolist():
            self.bins += inputs > edge
        self.class_bins = self.bins + np.uint8(BIN_COUNT) * is_data  # the data's bins follow the reference's
        # The cost of each number of cuts includes the trials factor of the choice of inputs. Two cuts are free.
        cut_counts = np.arange(len(inputs) + 1).clip(min(2, len(inputs)))
        costs = CUT_COST * cut_counts + np.log(comb(len(inputs), cut_counts))
        self.costs = (costs - costs[0]).astype("float32")

    def find_boxes(self) -> list[np.ndarray]:
        """Return the best disjoint boxes. Each is seeded in two inputs, and refined in all."""
        seeds = _sort_boxes(self._find_seeds())[:MAX_SEEDS]
        seeds = _sort_boxes(self._add_cut(*seed) for seed in seeds)[:MAX_REFINED_SEEDS]
        refined = _sort_boxes(self._refine_box(*seed) for seed in seeds)
        boxes = [refined[0][1]]
        for gain, box in refined[1:]:
            is_disjoint = all(((box[:, 1] <= other[:, 0]) | (other[:, 1] <= box[:, 0])).any() for other in boxes)
            if is_disjoint and gain >= MIN_GAIN_FRACTION * refined[0][0]:
                boxes.append(box)
        return boxes[:MAX_BOXES]

    def _compute_gain(self, expected: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Return half the squared significance of an excess, including the uncertainty of the reference."""
        expected = np.maximum(expected, 0) + (self.reference_variance + 0.2)
        excess = np.sqrt(np.maximum(observed, expected) + 0.375) - np.sqrt(expected + 0.375)
        return np.asarray(2 * excess**2 / (1 + self.reference_variance + SHAPE_ERROR**2 * expected))

    def _find_seeds(self) -> list[ScoredBox]:
        full_box = np.tile([0, BIN_COUNT], (len(self.bins), 1))
        seeds = [(-np.inf, full_box)] if len(self.bins) == 1 else []
        for first, second in itertools.combinations(range(len(self.bins)), 2):
            flat_bins = self.class_bins[first].astype("int16") * BIN_COUNT + self.bins[second]
            counts = np.bincount(flat_bins, self.weights, 2 * BIN_COUNT**2).astype("float32")
            gains = self._compute_gain(*_SEED_INDICATORS.T @ counts.reshape(2, BIN_COUNT, -1) @ _SEED_INDICATORS)
            for _ in range(SEEDS_PER_PAIR):
                row, column = divmod(gains.argmax(), len(gains))
                box = full_box.copy()
                box[[first, second]] = SEED_INTERVALS[[row, column]]
                seeds.append((float(gains[row, column]), box))
                gains[_IS_OVERLAPPING[row]] *= ~_IS_OVERLAPPING[column]
        return seeds

    def _select_rows(self, box: np.ndarray, is_applied: np.ndarray) -> np.ndarray:
        """Return the rows that pass the cuts of `box` on the inputs in the mask `is_applied`."""
        is_inside = np.ones(len(self.weights), bool)
        for column in np.flatnonzero(is_applied):
            start, stop = box[column].tolist()
            is_inside &= (self.bins[column] >= start) & (self.bins[column] < stop)
        return np.flatnonzero(is_inside)

    def _update_interval(self, box: np.ndarray, columns: np.ndarray) -> ScoredBox:
        """Return the best box that differs from `box` in the interval of at most one of `columns`."""
        is_cut = has_cut(box)
        box_rows = self._select_rows(box, is_cut)
        counts = np.empty((2, len(columns), BIN_COUNT), "float32")
        for index, column in enumerate(columns):
            rows = self._select_rows(box, is_cut & (np.arange(len(box)) != column)) if is_cut[column] else box_rows
            histogram = np.bincount(self.class_bins[column].take(rows), self.weights.take(rows), 2 * BIN_COUNT)
            counts[:, index] = histogram.reshape(2, -1)
        cut_counts = is_cut.sum() - is_cut[columns, None] + has_cut(INTERVALS)
        gains = self._compute_gain(*counts @ _INDICATORS) - self.costs[cut_counts]
        best_index, interval = divmod(gains.argmax(), len(INTERVALS))
        box = box.copy()
        box[columns[best_index]] = INTERVALS[interval]
        return float(gains.max()), box

    def _add_cut(self, gain: float, box: np.ndarray) -> ScoredBox:
        """Cut on one more input if that increases `gain`. This ranks seeds at a fraction of a refinement's cost."""
        columns = np.flatnonzero(~has_cut(box))
        return self._update_interval(box, columns) if len(columns) else (gain, box)

    def _refine_box(self, gain: float, box: np.ndarray) -> ScoredBox:
        """Change the interval of one input at a time while `gain` increases."""
        while (update := self._update_interval(box, np.arange(len(box))))[0] > gain + 1e-3:
            gain, box = update
        return gain, box


def _sort_boxes(boxes: Iterable[ScoredBox]) -> list[ScoredBox]:
    return sorted(boxes, key=itemgetter(0), reverse=True)
