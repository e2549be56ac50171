"""Arrays and tables that are spilled to disk, so that memory does not grow with the input."""

import math
import os
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import numpy as np

from jetwright.arrays import count_rows, take_rows
from jetwright.errors import InputError
from reco.events.container import concatenate_arrays, concatenate_tables
from reco.io.formats.source import CHUNK_ROWS, MAX_TOTAL_VALUES

HASH_RANGE_COUNT = 4096
MAX_CHUNK_VALUES = 1 << 21


class SpillFile:
    """Rows of one shape and dtype, appended to `path`. Without a path, they go to a temporary file that has no name.

    The file is read and not mapped, because mapped pages count against a batch job's memory.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.typing.DTypeLike, path: Path | None = None) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.row_count = 0
        self._offset = path.stat().st_size if path and path.exists() else 0
        self._target = path or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        if not isinstance(self._target, Path):
            weakref.finalize(self, self._target.close)

    def _open(self, mode: str) -> AbstractContextManager[IO[bytes]]:
        return self._target.open(mode, buffering=0) if isinstance(self._target, Path) else nullcontext(self._target)

    def append(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices of the appended rows."""
        try:
            with self._open("ab") as file, open(file.fileno(), "ab", closefd=False) as buffered:
                buffered.write(np.ascontiguousarray(rows, self.dtype).tobytes())
        except OSError as error:
            if isinstance(self._target, Path):
                raise
            cause = f"cannot store a temporary copy of the input ({error.strerror})"
            raise InputError(f"{tempfile.gettempdir()}: {cause}. Set TMPDIR to a directory with more space.") from None
        self.row_count += len(rows)
        return np.arange(self.row_count - len(rows), self.row_count)

    def read(self, rows: np.ndarray | slice) -> np.ndarray:
        """`rows` is an array of indices, or a contiguous slice."""
        starts = range(self.row_count)[rows] if isinstance(rows, slice) else rows.tolist()
        values = np.empty((len(starts), *self.shape), self.dtype)
        if values.size:
            row_bytes = values[:1].nbytes
            blocks = values.reshape(1 if isinstance(rows, slice) else len(values), -1).view("uint8")
            with self._open("rb") as file:
                for block, start in zip(blocks, starts, strict=False):
                    os.preadv(file.fileno(), [block], self._offset + start * row_bytes)
        return values


@dataclass(frozen=True)
class SpilledRows:
    """Some rows of a `SpillFile`, with as much of an array's interface as the training pipeline uses."""

    spill_file: SpillFile
    row_indices: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.row_indices), *self.spill_file.shape

    @property
    def dtype(self) -> np.dtype:
        return self.spill_file.dtype

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.spill_file, self.row_indices[rows])

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        return self[rows].load()

    def load(self) -> np.ndarray:
        return self.spill_file.read(self.row_indices)

    def iter_chunks(self) -> Iterator[np.ndarray]:
        step = max(1, MAX_CHUNK_VALUES // math.prod(self.spill_file.shape))
        return (self[start : start + step].load() for start in range(0, len(self), step))


class SpilledTable[Key]:
    """Arrays of one length, in one file in `directory`. Without a directory they stay in memory."""

    def __init__(self, table: dict[Key, np.ndarray], directory: Path | None) -> None:
        self.row_count = count_rows(table)
        self._in_memory = {} if directory else table
        self._files: dict[Key, SpillFile] = {}
        if directory:
            path = directory / uuid.uuid4().hex
            table = {name: values.astype(str) if values.dtype == object else values for name, values in table.items()}
            for name, values in table.items():
                self._files[name] = SpillFile(values.shape[1:], values.dtype, path)
                self._files[name].append(values)
        self.extreme_rows = {name: _get_extreme_rows(values) for name, values in table.items()}

    def read(self, start: int = 0, stop: int | None = None) -> dict[Key, np.ndarray]:
        rows = slice(start, stop)
        return take_rows(self._in_memory, rows) | {name: file.read(rows) for name, file in self._files.items()}


def _get_extreme_rows(values: np.ndarray) -> np.ndarray:
    """Return a few rows that concatenate with other arrays to the same dtype and shape as all rows would."""
    if len(values) and values.ndim == 1 and values.dtype.kind in "iu":
        return values[[values.argmin(), values.argmax()]]
    return values[:0].copy()


def build_template[Key](tables: Sequence[SpilledTable[Key]]) -> dict[Key, np.ndarray]:
    """Return a table without rows, with the dtypes and widths of the concatenation of `tables`."""
    return take_rows(concatenate_tables([table.extreme_rows for table in tables]), slice(0))


def iter_promoted_tables[Key](
    tables: Sequence[SpilledTable[Key]], start: int = 0, stop: int | None = None
) -> Iterator[dict[Key, np.ndarray]]:
    """Yield rows `start` to `stop` of `tables`, one table at a time, with the dtypes of their concatenation.

    A collection retains the width that it has in its table.
    """
    merged = concatenate_tables([table.extreme_rows for table in tables])
    templates = {name: _get_extreme_rows(values) for name, values in merged.items()}
    offset = 0
    for table in tables:
        low = max(start - offset, 0)
        high = table.row_count if stop is None else min(stop - offset, table.row_count)
        offset += table.row_count
        if low < high or len(tables) == 1:
            arrays = table.read(low, high)
            yield {
                name: arrays[name]
                if template.ndim == 3
                else concatenate_arrays([template, arrays[name]])[len(template) :]
                for name, template in templates.items()
            }


def merge_small_tables[Key](tables: Iterable[dict[Key, np.ndarray]]) -> Iterator[dict[Key, np.ndarray]]:
    """Concatenate consecutive tables up to CHUNK_ROWS rows and MAX_TOTAL_VALUES padded values, for fewer writes."""
    pending: list[dict[Key, np.ndarray]] = []
    row_count = 0
    max_row_size = 0
    for table in tables:
        row_size = sum(math.prod(values.shape[1:]) for values in table.values())
        row_count += count_rows(table)
        max_row_size = max(max_row_size, row_size)
        if pending and row_count > min(CHUNK_ROWS, MAX_TOTAL_VALUES // max_row_size):
            yield concatenate_tables(pending) if len(pending) > 1 else pending[0]
            pending = []
            row_count = count_rows(table)
            max_row_size = row_size
        pending.append(table)
    if pending:
        yield concatenate_tables(pending) if len(pending) > 1 else pending[0]


class HashPartitionedTables[Key]:
    """Spilled tables that are read back by ranges of `hash_column`. Each range mixes all tables."""

    def __init__(self, directory: Path, hash_column: Key) -> None:
        self.directory = directory
        self.hash_column = hash_column
        self.tables: list[tuple[SpilledTable[Key], np.ndarray]] = []  # with the first row of each range

    def add(self, table: dict[Key, np.ndarray]) -> None:
        table = take_rows(table, np.argsort(table[self.hash_column]))
        ranges = table[self.hash_column] // np.uint64(2**64 // HASH_RANGE_COUNT)
        self.tables.append(
            (SpilledTable(table, self.directory), np.searchsorted(ranges, np.arange(HASH_RANGE_COUNT + 1)))
        )

    def count_partitions(self, partition_rows: int) -> int:
        """Return the power of two that gives partitions of at most about `partition_rows` rows."""
        row_count = sum(table.row_count for table, _ in self.tables)
        return min(HASH_RANGE_COUNT, 1 << math.ceil(math.log2(max(1, row_count / partition_rows))))

    def read_slices(self, index: int, count: int) -> Iterator[dict[Key, np.ndarray]]:
        """Yield each table's rows in partition `index` of `count`."""
        ranges = [index * HASH_RANGE_COUNT // count, (index + 1) * HASH_RANGE_COUNT // count]
        return (table.read(*starts[ranges].tolist()) for table, starts in self.tables)

    def read_partition(self, index: int, count: int) -> dict[Key, np.ndarray]:
        return concatenate_tables(list(self.read_slices(index, count)))
