"""The container of events that every reader produces."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from jetwright.arrays import ArrayDict, take_rows

BLOCK_BYTES = 64 << 20


@dataclass(frozen=True)
class Events:
    """Arrays with one row per event. An object has its index in the input file, unless `OutlierCropper` changed it."""

    # The graph's inputs, in float32: collections [events, objects, fields] padded with zeros, `scalars` or
    # `features` [events, columns], and `image` [events, height, width, channels].
    inputs: ArrayDict
    identifiers: ArrayDict  # those of run, lumi and event that the input has
    weights: np.ndarray
    key: np.ndarray  # the stable hash that determines the split
    fingerprint: np.ndarray  # the hash of the contents, which identifies an event in any file
    truth: np.ndarray | None = None  # jet indices [events, products], or -1; or else each event's class
    spectators: ArrayDict = field(default_factory=dict)  # keyed by index, since their names differ by file
    auxiliary: ArrayDict = field(default_factory=dict)  # for reports, and a second truth
    # Each function returns the inputs under one variation. Indexing and concatenation drop them.
    variations: Mapping[str, Callable[[], ArrayDict]] = field(default_factory=dict)
    # By collection: the number of objects that each cropped event had, and 0 for the other events.
    original_counts: ArrayDict = field(default_factory=dict)

    @property
    def collections(self) -> ArrayDict:
        return {name: values for name, values in self.inputs.items() if values.ndim == 3}

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return self.from_arrays(take_rows(self.to_arrays(), rows))

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        """Concatenate `chunks`, dropping the truth and any identifier that is missing from one of them."""
        tables = [chunk.to_arrays() for chunk in chunks]
        for name in sorted({name for chunk in chunks for name in chunk.original_counts}):
            for chunk, table in zip(chunks, tables, strict=True):
                table.setdefault(("original_counts", name), np.zeros(len(chunk), "int32"))
        return cls.from_arrays(concatenate_tables(tables))

    def to_arrays(self) -> dict[tuple[str, str], np.ndarray]:
        """Return every array, keyed by its field and by its name in that field ("" if the field is not a dict)."""
        arrays: dict[tuple[str, str], np.ndarray] = {}
        for field_name, value in vars(self).items():
            if field_name != "variations" and value is not None:
                group = value if isinstance(value, dict) else {"": value}
                arrays |= {(field_name, name): array for name, array in group.items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[tuple[str, str], np.ndarray]) -> Self:
        fields: dict[str, Any] = {"identifiers": {}}
        for (field_name, name), array in arrays.items():
            fields[field_name] = fields.get(field_name, {}) | {name: array} if name else array
        return cls(**fields)

    def count_jets(self) -> np.ndarray:
        return self.count_objects("jets")

    def count_objects(self, name: str) -> np.ndarray:
        """Return each event's number of objects in the collection `name`, including any that were cropped."""
        counts = np.count_nonzero(self.inputs[name][..., 0], axis=1)
        return np.asarray(np.maximum(counts, self.original_counts.get(name, 0)))

    @property
    def is_complete(self) -> np.ndarray:
        """Whether every product is matched to a jet."""
        return np.zeros(len(self), bool) if self.truth is None else np.asarray((self.truth >= 0).all(axis=1))

    def is_complete_within(self, max_jets: int) -> np.ndarray:
        """Whether every product is matched to one of the `max_jets` hardest jets."""
        pt = self.inputs["jets"][..., 0]
        if self.truth is None or pt.shape[1] <= max_jets:
            return self.is_complete
        min_matched_pt = np.take_along_axis(pt, self.truth, axis=1).min(axis=1, keepdims=True)
        return np.asarray(self.is_complete & ((pt > min_matched_pt).sum(axis=1) < max_jets))


def concatenate_chunks(chunks: Iterable[Events]) -> Events | None:
    """Return the events of all `chunks`, or None if there are none.

    Chunks are first merged into blocks of BLOCK_BYTES, because the allocator retains the memory of freed small arrays.
    """
    blocks = []
    pending = []
    pending_bytes = 0
    for chunk in chunks:
        pending.append(chunk)
        pending_bytes += sum(values.nbytes for values in chunk.inputs.values())
        if pending_bytes > BLOCK_BYTES:
            blocks.append(Events.concatenate(pending))
            pending = []
            pending_bytes = 0
    return Events.concatenate(blocks + pending) if any(map(len, blocks + pending)) else None


def trim_padding(objects: np.ndarray) -> np.ndarray:
    """Remove a collection's trailing slots that are padding in every event. Any other input is returned unchanged."""
    if objects.ndim != 3:
        return objects
    return objects[:, : np.flatnonzero(objects[..., 0].any(axis=0)).max(initial=0) + 1]


def concatenate_tables[Key](tables: Sequence[dict[Key, np.ndarray]]) -> dict[Key, np.ndarray]:
    """Concatenate the columns that all `tables` have."""
    names = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: concatenate_arrays([table[name] for table in tables]) for name in names}


def concatenate_arrays(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate `arrays`, padding collections to one width and promoting dtypes without rounding."""
    if arrays[0].ndim == 3:
        width = max(array.shape[1] for array in arrays)
        arrays = [
            np.pad(array, [(0, 0), (0, width - array.shape[1]), (0, 0)]) if array.shape[1] < width else array
            for array in arrays
        ]
    dtype_kinds = {array.dtype.kind for array in arrays}
    is_numeric = "f" in dtype_kinds and dtype_kinds <= set("fiub")
    fits_float64 = is_numeric and all((abs(array) < 2**53).all() for array in arrays if array.dtype.kind in "iu")
    if len(dtype_kinds) > 1 and not fits_float64:  # NumPy would round long identifiers to float64
        is_unsigned = dtype_kinds == {"i", "u"} and all((array >= 0).all() for array in arrays)
        arrays = [array.astype("uint64" if is_unsigned else str) for array in arrays]
    return np.concatenate(arrays)


def sort_by_pt(objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `objects` sorted by descending pt, and the original index of each."""
    order = np.argsort(-objects[..., 0], axis=1, kind="stable")
    return np.take_along_axis(objects, order[..., None], axis=1), order
