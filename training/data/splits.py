"""The events of a fit, split for training, validation and test."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from reco.events.container import Events, concatenate_chunks
from reco.events.cropping import OutlierCropper
from reco.events.hashing import TEST, TRAIN, VALIDATION, to_uint64
from reco.io.formats.source import Source
from reco.io.reading.dataset import Dataset
from training.data.folds import FoldAssigner
from training.data.streaming import SpilledSample, TrainingStream, sort_by_hash
from training.data.training_events import build_index_tables, write_index_table
from training.parallel.executor import prefetch

log = logging.getLogger("jetwright")

# A sample above both limits is streamed.
MAX_IN_MEMORY_BYTES = 128 << 20
MIN_IN_MEMORY_EVENTS = 5000
MAX_OVERTRAINING_EVENTS = 200_000  # training events whose predictions are compared with the test events'


class SplitPolicy(Protocol):
    """The members of a `Trainer` that determine the splits."""

    @property
    def row_name(self) -> str: ...
    @property
    def can_stream(self) -> bool: ...
    def get_min_widths(self) -> dict[str, int]: ...
    def assign_strata(self, events: Events) -> np.ndarray: ...
    def assign_splits(self, events: Events) -> np.ndarray: ...


class FoldData(NamedTuple):
    """The events of one model. If the training split does not fit in memory, `train` is a subsample of `stream`."""

    train: Events
    validation: Events
    stream: TrainingStream | None = None


@dataclasses.dataclass(frozen=True)
class Splits:
    events: Events  # the training and validation events of all folds, or a weighted subsample of those in `spilled`
    fold_indices: list[tuple[np.ndarray | slice, np.ndarray | slice]]  # each fold's training and validation rows
    test: Events
    folds: FoldAssigner | None
    spilled: SpilledSample | None = None
    partition_count: int = 0

    def iter_folds(self) -> Iterator[FoldData]:
        """Yield one fold at a time, since each is a copy."""
        for index, (train, validation) in enumerate(self.fold_indices):
            yield FoldData(self.events[train], self.events[validation], self.build_stream(index))

    def build_stream(self, fold_index: int) -> TrainingStream | None:
        return TrainingStream(self.spilled, self.partition_count, self.folds, fold_index) if self.spilled else None

    def write_training_index(self, directory: Path) -> None:
        if self.spilled:
            self.spilled.write_training_index(directory)
            return
        for table in build_index_tables(self.events):
            write_index_table(directory, [table], len(self.events))

    def release_training_events(self) -> Splits:
        """Retain only some of the first fold's training events, which frees memory for the export."""
        rows = np.arange(len(self.events))[self.fold_indices[0][0]][:MAX_OVERTRAINING_EVENTS]
        return Splits(self.events[rows], [(slice(None), slice(0))], self.test, self.folds)


def read_splits(dataset: Dataset, policy: SplitPolicy, fold_count: int | None, scratch_directory: Path) -> Splits:
    spilled = SpilledSample(
        scratch_directory, bool(fold_count), OutlierCropper(policy.get_min_widths()), policy.assign_strata
    )
    source = dataset.sources[0]
    events, partition_count = (
        _read_or_spill(dataset, spilled) if policy.can_stream else (read_sorted_events(dataset, source), 0)
    )
    split = policy.assign_splits(events)
    if fold_count is None:
        train = np.flatnonzero(split == TRAIN)
        validation = np.flatnonzero(split == VALIDATION)
        rows = (slice(len(train)), slice(len(train), None))  # slices, so that neither is a copy
        splits = Splits(events[np.r_[train, validation]], [rows], events[split == TEST], None)
    else:
        assigner = FoldAssigner.from_events(events, fold_count)
        folds = assigner.assign_events(events)
        masks = [(folds != index) for index in range(fold_count)]
        splits = Splits(
            events, [(mask & (split != VALIDATION), mask & (split == VALIDATION)) for mask in masks], events, assigner
        )
    weights = [*(splits.events.weights[rows] for pair in splits.fold_indices for rows in pair), splits.test.weights]
    if not all(values.sum() > 0 for values in weights):
        raise source.build_error(
            f"{len(np.unique(events.key)):,} distinct events cannot be split for training, validation and test. "
            'Pass more events or, if the event numbers are wrong, -j with {"event": null}.'
        )
    if partition_count:
        splits = dataclasses.replace(splits, spilled=spilled, partition_count=partition_count)
        message = "%s %s are spilled to disk. The training split is streamed, and the other splits are subsampled."
        log.info(message, f"{spilled.counts.total():,}", policy.row_name)
    counts = (f"{len(values):,}" for values in (splits.build_stream(0) or weights[0], weights[1], weights[-1]))
    log.info("%s: %s for training, %s for validation, %s for the test.", policy.row_name.capitalize(), *counts)
    return splits


def read_sorted_events(chunks: Iterable[Events], source: Source) -> Events:
    return sort_by_hash(_validate_weights(concatenate_chunks(map(_strip_for_training, chunks)), source))


def _read_or_spill(dataset: Dataset, spilled: SpilledSample) -> tuple[Events, int]:
    """Return all events and 0; or, above the memory limit, a subsample and the number of spilled partitions."""
    cropper = spilled.cropper
    examples: dict[tuple[int, ...], Events] = {}  # one event for each distinct chunk shape
    pending: list[Events] = []
    pending_count = 0
    capacity = 1
    for chunk in filter(len, map(_strip_for_training, prefetch(iter(dataset)))):
        pending += cropper.update_and_partition(chunk, spilled.assign_strata(chunk) if chunk.collections else None)
        pending_count += len(chunk)
        # Capping the key bounds the number of examples, however many different widths the outliers have.
        shapes = [min(objects.shape[1], cropper.widths[name] + 1) for name, objects in chunk.collections.items()]
        examples[_count_event_bytes(chunk, cropper.widths), *shapes] = chunk[np.arange(1)]
        event_bytes = max(_count_event_bytes(example, cropper.widths) for example in examples.values())
        capacity = max(MIN_IN_MEMORY_EVENTS, MAX_IN_MEMORY_BYTES // event_bytes)
        if pending_count > (capacity // 2 if spilled.counts else capacity):
            spilled.add_chunks(pending)
            pending_count = 0
    if not spilled.counts:
        return read_sorted_events(map(cropper.crop, pending), dataset.sources[0]), 0
    spilled.add_chunks(pending)
    events = _validate_weights(spilled.subsample_events(capacity), dataset.sources[0])
    return events, spilled.events.count_partitions(capacity // 2)


def _strip_for_training(events: Events) -> Events:
    """Remove the columns that only predictions need, and the events of weight 0."""
    identifiers = {role: to_uint64(values) for role, values in events.identifiers.items() if role == "event"}
    events = dataclasses.replace(events, identifiers=identifiers, spectators={})
    return events if events.weights.all() else events[events.weights != 0]


def _validate_weights(events: Events | None, source: Source) -> Events:
    if events is None:
        raise source.build_error("no events, or none with a weight other than 0. Pass a file with events.")
    if events.weights.sum() <= 0:
        raise source.build_error("the weights do not add up to a positive number. Check --weight.")
    return events


def _count_event_bytes(events: Events, widths: dict[str, int]) -> int:
    """Return the size of one event, with each collection cropped to `widths`."""
    return sum(
        values[0, : widths[name]].nbytes if group == "inputs" and name in widths else values[:1].nbytes
        for (group, name), values in events.to_arrays().items()
    )
