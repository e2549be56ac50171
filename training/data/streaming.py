"""A sample that is too large for memory. It is spilled to disk in hash order, which shuffles files and classes."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jetwright.arrays import take_rows
from reco.events.container import Events
from reco.events.cropping import OutlierCropper
from reco.events.hashing import TEST, TRAIN, VALIDATION, assign_splits, splitmix64
from training.data.folds import FoldAssigner
from training.data.spill import HashPartitionedTables
from training.data.training_events import FINGERPRINTS_FILE, KEYS_FILE, build_index_tables, write_index_table

# Of the in-memory subsample. Its training events only determine the scaling and the batch shapes.
IN_MEMORY_FRACTIONS = {TRAIN: 0.3, VALIDATION: 0.2, TEST: 0.5}
INDEX_PARTITION_ROWS = 1 << 20


def sort_by_hash(events: Events) -> Events:
    """The result is independent of the order of files and rows."""
    return events[np.lexsort([events.fingerprint, events.key])]


def hash_for_subsampling(keys: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return a uniform hash that is independent of the split, which one round of SplitMix64 determines."""
    return splitmix64(splitmix64(keys) + np.uint64(seed))


class SpilledSample:
    def __init__(
        self, directory: Path, has_folds: bool, cropper: OutlierCropper, assign_strata: Callable[[Events], np.ndarray]
    ) -> None:
        self.has_folds = has_folds  # then every event is used in training, and in the test
        self.cropper = cropper
        self.assign_strata = assign_strata
        self.events = HashPartitionedTables(directory, ("key", ""))
        self.index_tables = [HashPartitionedTables(directory, name) for name in (FINGERPRINTS_FILE, KEYS_FILE)]
        self.counts: Counter[tuple[int, int]] = Counter()  # by split and stratum

    def add_chunks(self, chunks: list[Events]) -> None:
        """Spill `chunks`, and clear the list to release their memory.

        Outliers get a separate table, and are cropped on reading, when the widths are final.
        """
        groups = (list(filter(len, group)) for group in zip(*map(self.cropper.partition, chunks), strict=True))
        blocks = [Events.concatenate(group) for group in groups if group]
        chunks.clear()
        for events in blocks:
            splits = assign_splits(events.key)
            self.events.add(events.to_arrays())
            for tables, table in zip(self.index_tables, build_index_tables(events), strict=False):
                tables.add(take_rows(table, (splits != TEST) | self.has_folds))
            for split in IN_MEMORY_FRACTIONS:
                counts = np.bincount(self.assign_strata(events)[splits == split]).tolist()
                self.counts += Counter({(split, stratum): count for stratum, count in enumerate(counts)})

    def read_partition(self, index: int, count: int) -> Events:
        return sort_by_hash(self.cropper.concatenate(map(Events.from_arrays, self.events.read_slices(index, count))))

    def subsample_events(self, capacity: int) -> Events:
        """Return about `capacity` random events, weighted to represent all. A rare stratum is retained in full."""
        strata = {stratum for _, stratum in self.counts}
        fractions = np.ones((len(IN_MEMORY_FRACTIONS), max(strata) + 1))
        for (split, stratum), count in self.counts.items():
            if self.has_folds:
                quota = capacity / sum(self.counts[other, stratum] for other in IN_MEMORY_FRACTIONS)
            else:
                quota = IN_MEMORY_FRACTIONS[split] * capacity / count
            fractions[split, stratum] = min(1, quota / len(strata))
        chunks = []
        partition_count = self.events.count_partitions(capacity // 2)
        for index in range(int(np.ceil(max(fractions[key] for key in self.counts) * partition_count))):
            events = self.read_partition(index, partition_count)
            fraction = fractions[assign_splits(events.key), self.assign_strata(events)]
            chunks.append(
                dataclasses.replace(events, weights=events.weights / fraction)[events.key / 2.0**64 < fraction]
            )
        events = Events.concatenate(chunks)
        # In key order, the first events would contain too few of a rare stratum.
        return events[np.argsort(hash_for_subsampling(events.key), kind="stable")]

    def write_training_index(self, directory: Path) -> None:
        for tables in self.index_tables:
            if row_count := sum(table.row_count for table, _ in tables.tables):
                count = tables.count_partitions(INDEX_PARTITION_ROWS)
                write_index_table(directory, (tables.read_partition(index, count) for index in range(count)), row_count)


@dataclasses.dataclass(frozen=True)
class TrainingStream:
    """The training events of one model, in partitions of similar size and composition."""

    spilled: SpilledSample
    partition_count: int
    folds: FoldAssigner | None
    fold_index: int  # the fold that is excluded

    def __len__(self) -> int:
        splits = (TRAIN, TEST) if self.folds else (TRAIN,)
        event_count = sum(count for (split, _), count in self.spilled.counts.items() if split in splits)
        return event_count * (self.folds.count - 1) // self.folds.count if self.folds else event_count

    def read_partition(self, index: int) -> Events:
        events = self.spilled.read_partition(index, self.partition_count)
        splits = assign_splits(events.key)
        if not self.folds:
            return events[splits == TRAIN]
        return events[(self.folds.assign_events(events) != self.fold_index) & (splits != VALIDATION)]
