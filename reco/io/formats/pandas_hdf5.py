"""DataFrames that pandas has saved in HDF5, in fixed or table format.

They are read with h5py, because pandas and PyTables unpickle the file's contents, which can run code.
"""

import io
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np

from jetwright.arrays import ArrayDict, count_rows
from reco.io.formats.source import CHUNK_ROWS, Source

PICKLED_NONE = b"N."

type ColumnLocation = tuple[str, str | None, int]  # a dataset, its field in table format, and the index in that field


def is_frame(item: Any) -> bool:
    return isinstance(item, h5py.Group) and item.attrs.get("pandas_type") in (b"frame", b"frame_table")


class FrameSource(Source):
    """A column with several levels, such as (`jet_px`, 3), is called `jet_px_3`. The row index is not read."""

    path: Path
    row_term = "row"

    def __init__(self, path: Path, group: h5py.Group) -> None:
        self.path = path
        self.key = group.name
        self.label = f"{path}:{group.name.lstrip('/')}"
        columns = list(_iter_table_columns(group["table"]) if "table" in group else _iter_fixed_columns(group))
        self.columns = [name for name, _ in columns]
        self.locations = dict(columns)

    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        locations = {name: self.locations[name] for name in [*numbers, *identifiers]}
        with h5py.File(self.path) as file:
            datasets = {dataset: file[self.key][dataset] for dataset, _, _ in locations.values()}
            for name, (dataset, _, _) in locations.items():
                if self.columns.count(name) > 1:
                    raise self.build_error(f"two columns are called {name}. Rename or remove one.")
                if datasets[dataset].dtype == object:
                    message = f"{name} is stored as pickled objects, which are never loaded."
                    raise self.build_error(f"{message} Save it with format='table'.")
            decoders = {name: _Decoder(datasets[dataset], field) for name, (dataset, field, _) in locations.items()}
            for start in range(0, count_rows(datasets), CHUNK_ROWS):
                blocks = {name: _read_rows(dataset, start, CHUNK_ROWS) for name, dataset in datasets.items()}
                chunk = {}
                for name, (dataset, field, index) in locations.items():
                    block = blocks[dataset][field] if field else blocks[dataset]
                    values = block.reshape(len(block), -1)[:, index]
                    if name in identifiers and (missing_rows := decoders[name].find_missing_rows(values)):
                        raise self.build_error(f"{name} is missing. Fill in the value.", start + missing_rows[0])
                    chunk[name] = decoders[name].decode(values)
                yield chunk


def _read_rows(dataset: h5py.Dataset, start: int, max_row_count: int) -> np.ndarray:
    """Read rows without type conversion, which h5py lacks for the bitfields in which PyTables stores booleans."""
    rows = np.empty((min(max_row_count, len(dataset) - start), *dataset.shape[1:]), dataset.dtype)
    file_type = dataset.id.get_type()
    if rows.dtype.hasobject or rows.dtype.itemsize != file_type.get_size():
        raise ValueError(f"{dataset.name} has a data type that pandas does not write")
    file_space = dataset.id.get_space()
    file_space.select_hyperslab((start, *[0] * (rows.ndim - 1)), rows.shape)
    dataset.id.read(h5py.h5s.create_simple(rows.shape), file_space, rows, file_type)
    return rows


def _get_text_attribute(item: h5py.HLObject, name: str) -> str:
    value = item.attrs.get(name)
    return value.decode() if isinstance(value, bytes) and value != PICKLED_NONE else ""


class _Decoder:
    """Converts the stored values of `dataset`, or of its `field` in table format, to those of the DataFrame.

    Category codes become their categories, and times become text. A missing value becomes NaN or empty text.
    """

    def __init__(self, dataset: h5py.Dataset, field: str | None, decode_categories: bool = True) -> None:
        group = dataset.parent
        self.dtype_name = _get_text_attribute(dataset, f"{field}_dtype" if field else "value_type")
        self.encoding = _get_text_attribute(group, "encoding") or "utf-8"
        self.missing_text = _get_text_attribute(dataset, f"{field}_nan_rep") or _get_text_attribute(group, "nan_rep")
        self.categories: np.ndarray | None = None
        if decode_categories and _get_text_attribute(dataset, f"{field}_meta") == "category":
            self.categories = np.zeros(0)  # pandas writes no table for a column without categories
            if (table := group.get(f"meta/{field}/meta/table")) is not None:
                decoder = _Decoder(table, "values", decode_categories=False)
                self.categories = decoder.decode(_read_rows(table, 0, len(table))["values"])

    def find_missing_rows(self, values: np.ndarray) -> list[int]:
        """Return the indices of the stored `values` that are the code of a missing category."""
        return [] if self.categories is None else np.flatnonzero(values < 0).tolist()

    def decode(self, values: np.ndarray) -> np.ndarray:
        if self.categories is not None:
            if (values >= 0).all():
                return np.asarray(self.categories[values])
            fill_value = "" if self.categories.dtype.kind == "U" else np.nan
            return np.asarray(np.append(self.categories, [fill_value])[values])  # the missing code is -1
        if self.dtype_name.startswith(("datetime64", "timedelta64")):
            times = values.astype(self.dtype_name if "[" in self.dtype_name else f"{self.dtype_name}[ns]")
            return np.where(np.isnat(times), "", times.astype("U40"))
        if values.dtype.kind == "S":
            text = np.char.decode(values, self.encoding)
            return np.where(text == self.missing_text, "", text)
        return values


def _join_levels(levels: Sequence[Any]) -> str:
    if not all(isinstance(level, str | bytes | int | float) for level in levels):
        raise ValueError("a column's name is neither text nor a number")
    return "_".join(filter(None, (level.decode() if isinstance(level, bytes) else str(level) for level in levels)))


def _iter_fixed_columns(group: h5py.Group) -> Iterator[tuple[str, ColumnLocation]]:
    for block in range(group.attrs["nblocks"]):
        items = f"block{block}_items"
        if items in group:
            levels = [group[items][()]]
        else:
            depths = range(group.attrs[f"{items}_nlevels"])
            levels = [group[f"{items}_level{depth}"][()][group[f"{items}_label{depth}"][()]] for depth in depths]
        for index, labels in enumerate(zip(*(level.tolist() for level in levels), strict=True)):
            yield _join_levels(labels), (f"block{block}_values", None, index)


def _iter_table_columns(table: h5py.Dataset) -> Iterator[tuple[str, ColumnLocation]]:
    for field in table.dtype.names[1:]:  # the first is the row index
        for index, name in enumerate(_RestrictedUnpickler(io.BytesIO(table.attrs[f"{field}_kind"])).load()):
            yield _join_levels(name if isinstance(name, tuple) else [name]), ("table", field, index)


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads lists, tuples, text and numbers. It rejects every global, so a pickle cannot call any code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"its column names refer to the code {module}.{name}, which is never loaded")
