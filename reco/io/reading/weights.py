"""Reading event weights, and putting weighted and unweighted sources on one scale."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from reco.io.reading.chunk import ColumnChunk, fill_with_nan, iter_column_chunks
from reco.io.schema.column_map import ColumnMap, summarise_labels

log = logging.getLogger("jetwright")


class WeightReader:
    """Reads the weights of one source, chunk by chunk. `warning_counts` counts events by warning."""

    def __init__(self, column_map: ColumnMap, warning_counts: Counter[str]) -> None:
        self.column_map = column_map
        self.warning_counts = warning_counts
        self.is_placeholder = False

    def read_chunk(self, chunk: ColumnChunk, row_count: int) -> np.ndarray:
        weights = self._read_column(chunk) if self.column_map.weight else np.ones(row_count)
        return weights if self.column_map.sample_weight is None else weights * self.column_map.sample_weight

    def _read_column(self, chunk: ColumnChunk) -> np.ndarray:
        name = self.column_map.weight_name
        weights = _select_weights(chunk, self.column_map)
        if self.column_map.weight_is_guessed:
            # Recorded data that share the simulation's schema have 0 or NaN in every row.
            is_filled = np.isfinite(weights) & (weights != 0)
            if chunk.first_row == 0:
                self.is_placeholder = not is_filled.any()
            if self.is_placeholder:
                message = f"{name} is 0 or empty in all previous rows, but not here. Set it to 1 in recorded data."
                chunk.reject_rows(is_filled, message)
                self.warning_counts[f"events have weight 1, because {name} is 0 or empty in every row"] += len(weights)
                return np.ones(len(weights))
            zero_count = int((weights == 0).sum())
            self.warning_counts[f"events have {name} = 0, and are excluded from fits and metrics"] += zero_count
        chunk.reject_rows(~np.isfinite(weights), f"{name} is empty or not finite. Correct it, or pass --weight none.")
        return weights


def _select_weights(chunk: ColumnChunk, column_map: ColumnMap) -> np.ndarray:
    """Return each event's raw weight, with NaN where it is missing."""
    column = column_map.weight
    assert column
    values = chunk.read_per_object([column])
    if column_map.weight_index is None and values.shape[1] > 1:
        raise chunk.source.build_error(f"{column} is a list of weights. Select one, as in --weight '{column}[0]'.")
    index = column_map.weight_index or 0
    return fill_with_nan(values[:, index].copy()) if index < values.shape[1] else np.full(len(values), np.nan)


def normalise_weights(column_maps: Sequence[ColumnMap]) -> list[ColumnMap]:
    """Scale the weighted sources by one common factor, so that their mean absolute weight is 1.

    If any source has a `sample_weight`, the scale is already specified and `column_maps` are returned unchanged.
    """
    if any(column_map.sample_weight is not None for column_map in column_maps):
        return list(column_maps)
    weight_sum = 0.0
    event_count = 0
    weighted_labels = {}  # by source index
    for index, column_map in enumerate(column_maps):
        for chunk in iter_column_chunks(column_map.source, [column_map.weight]) if column_map.weight else ():
            magnitudes = np.abs(_select_weights(chunk, column_map))
            magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
            weight_sum += float(magnitudes.sum())
            event_count += len(magnitudes)
            if len(magnitudes):
                weighted_labels[index] = column_map.source.label
    if not event_count:
        return list(column_maps)
    factor = event_count / weight_sum
    files = summarise_labels(list(weighted_labels.values()))
    log.warning("%s: the event weights are multiplied by %.4g, to a mean magnitude of 1.", files, factor)
    return [
        dataclasses.replace(column_map, sample_weight=factor) if index in weighted_labels else column_map
        for index, column_map in enumerate(column_maps)
    ]


def match_weight_scales(column_maps: Sequence[ColumnMap]) -> list[ColumnMap]:
    """Normalise the weights if some sources have none, whose events would otherwise be negligible or dominant."""
    is_mixed = len({column_map.weight is None for column_map in column_maps}) > 1
    return normalise_weights(column_maps) if is_mixed else list(column_maps)
