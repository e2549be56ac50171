"""Arrays that are already in memory."""

import contextlib
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError
from reco.io.formats.source import IMAGE_RANKS, Source
from reco.io.formats.spanet import apply_input_masks, select_input_masks


class MemorySource(Source):
    """Columns named as in a file.

    `table` is a dict of arrays, a pandas DataFrame, a pyarrow Table, or a NumPy or awkward array of records.
    """

    label = "the arrays"

    def __init__(self, table: Any) -> None:
        if (names := get_column_names(table)) is None:
            raise InputError(f"Expected a path or named columns, and received {type(table).__name__}.")
        self.arrays: dict[str, Any] = {}
        for name in names:
            column = _convert_column(table[name])
            fields = getattr(column, "fields", [])
            self.arrays |= {f"{name}_{field}": column[field] for field in fields} or {str(name): column}
        masks = [name for name in self.arrays if name.lower().startswith("inputs/") and name.lower().endswith("/mask")]
        self.masks = {posixpath.dirname(name): name for name in masks}  # SPANet's, by input
        self.columns = [name for name in self.arrays if name not in masks]
        self.shapes = {name: array.shape for name, array in self.arrays.items() if isinstance(array, np.ndarray)}
        self.images = {name: shape[1:] for name, shape in self.shapes.items() if len(shape) in IMAGE_RANKS}

    def is_empty(self) -> bool:
        return not any(map(len, self.arrays.values()))

    def is_numeric_column(self, name: str) -> bool:
        return self.is_numeric_array(name, self._read_rows(name, slice(1)))

    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        from reco.io.formats.arrow import validate_identifiers

        mask_names = sorted({mask for name in numbers if (mask := self.masks.get(posixpath.dirname(name)))})
        arrays = {name: self.arrays[name] for name in [*numbers, *mask_names, *identifiers]}
        lengths = {len(array): name for name, array in arrays.items()}
        if len(lengths) > 1:
            summary = ", ".join(f"{name} has {length}" for length, name in lengths.items())
            raise self.build_error(f"the columns differ in length ({summary}). Pass one entry per event.")
        validate_identifiers(self, arrays, identifiers)
        chunk_size = self.get_chunk_size(list(arrays))
        for start in range(0, max(lengths), chunk_size):
            rows = slice(start, start + chunk_size)
            for chunk in self.split_chunk({name: self._read_rows(name, rows) for name in arrays}):
                shapes = {name: values.shape for name, values in chunk.items()}
                masks = select_input_masks(numbers, shapes, self.masks)
                for name, mask in masks.items():
                    if shapes[name] != shapes[mask]:
                        message = f"{name} and {mask} differ in shape. Pass one mask entry for each value."
                        raise self.build_error(message)
                mask_values = {mask: chunk.pop(mask) for mask in mask_names}
                yield apply_input_masks(chunk, masks, mask_values)

    def _read_rows(self, name: str, rows: slice) -> Any:
        import pyarrow as pa

        from reco.io.formats.arrow import convert_arrow

        values = self.arrays[name][rows]
        return convert_arrow(values) if isinstance(values, pa.Array | pa.ChunkedArray) else values


def get_column_names(table: Any) -> list[Any] | None:
    """Return the column names of an in-memory table, or None if `table` is not one."""
    if isinstance(table, np.ndarray):
        return list(table.dtype.names) if table.dtype.names else None
    if hasattr(type(table), "keys"):
        return list(table.keys())
    if hasattr(type(table), "column_names"):
        return list(table.column_names)
    return list(table.fields) if hasattr(table, "fields") else None


def _convert_column(column: Any) -> Any:
    """Return a NumPy array, an awkward array, or an Arrow array of scalars, which retains its nulls."""
    import awkward as ak
    import pyarrow as pa

    if isinstance(column, ak.Array):
        return column
    if not isinstance(column, pa.Array | pa.ChunkedArray) and _may_have_nulls(column):
        with contextlib.suppress(pa.ArrowException, TypeError, OverflowError):  # mixed types, or a sparse array
            column = pa.array(column, from_pandas=True)
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return ak.from_arrow(column) if pa.types.is_nested(column.type) else column
    if _may_have_nulls(column) and any(isinstance(value, str) for value in column):
        return np.array(column, object)  # numbers and strings, whose awkward union has no NumPy form
    if isinstance(column, list):
        return ak.from_iter(column)
    values = np.asanyarray(column)
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "replace")
    return ak.from_iter(values) if values.dtype == object else values


def _may_have_nulls(column: Any) -> bool:
    """Whether `column` has a pandas extension dtype, or consists of Python scalars."""
    dtype = getattr(column, "dtype", np.dtype(object))
    if not isinstance(dtype, np.dtype):
        return hasattr(dtype, "na_value")
    return dtype.kind == "O" and not any(hasattr(value, "__len__") and not isinstance(value, str) for value in column)
