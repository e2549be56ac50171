"""List columns, and the row ranges in which they are padded without wasting memory on a few long lists."""

import itertools
from collections.abc import Sequence

import numpy as np

from reco.events.cropping import get_outlier_threshold

MIN_SAVED_VALUES = 30_000  # padding this many values of a column takes about as long as processing one more chunk
MAX_PADDED_VALUES = 500_000  # per column, in a range that contains an outlier
MIN_FIRST_ROWS = 100  # units and the topology are inferred from the first chunk


class JaggedColumn:
    """The concatenated `values` of lists of `lengths`. Missing values are masked."""

    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self.values = values
        self.lengths = lengths
        self.offsets = np.r_[0, np.cumsum(lengths)]
        self.is_outlier = lengths > get_outlier_threshold(len(values) / max(1, len(lengths)))
        self.regular_width = int(lengths[~self.is_outlier].max(initial=0))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice) -> np.ndarray:
        """Return `rows` as a masked array [rows, objects], at least `regular_width` wide."""
        lengths = self.lengths[rows]
        values = self.values[self.offsets[rows.start] : self.offsets[rows.stop]]
        is_present = np.arange(lengths.max(initial=self.regular_width)) < lengths[:, None]
        padded = np.zeros(is_present.shape, values.dtype)
        padded[is_present] = np.ma.getdata(values)
        mask = ~is_present
        if np.ma.is_masked(values):
            mask[is_present] = np.ma.getmaskarray(values)
        return np.ma.masked_array(padded, mask)


def split_rows(columns: Sequence[JaggedColumn], row_count: int) -> list[slice]:
    """Partition `row_count` rows into consecutive ranges, so that outliers are padded separately from other rows."""
    outlier_widths = np.zeros(row_count, "int64")
    for column in columns:
        np.maximum(outlier_widths, column.lengths, out=outlier_widths, where=column.is_outlier)
    outliers = np.flatnonzero(outlier_widths)
    if not len(outliers):
        return [slice(0, row_count)]
    # Each gap between outliers becomes a separate range if that saves enough padding.
    gap_starts = np.r_[0, outliers + 1]
    gap_stops = np.r_[outliers, row_count]
    neighbor_widths = np.maximum(np.r_[0, outlier_widths[outliers]], np.r_[outlier_widths[outliers], 0])
    is_separate = (gap_stops - gap_starts) * neighbor_widths >= MIN_SAVED_VALUES
    boundaries = np.r_[gap_starts[is_separate], gap_stops[is_separate]]
    boundaries = np.clip(boundaries, min(MIN_FIRST_ROWS, row_count), None)
    ranges = []
    for start, stop in itertools.pairwise(np.unique(np.r_[0, boundaries, row_count]).tolist()):
        width = int(outlier_widths[start:stop].max())
        step = MAX_PADDED_VALUES // width if width else row_count
        ranges += [slice(first, min(first + step, stop)) for first in range(start, stop, step)]
    return ranges
