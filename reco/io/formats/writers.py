"""Atomic writing of a table to CSV, Parquet, HDF5 or ROOT."""

import csv
import hashlib
import io
import itertools
import pickle
import re
from collections.abc import Buffer, Iterable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict, count_rows, take_rows
from jetwright.atomic import stage_file
from jetwright.errors import InputError
from jetwright.provenance import get_file_version
from jetwright.signals import defer_signals
from reco.io.formats.source import CHUNK_ROWS, Source
from reco.io.formats.suffixes import get_file_format

HDF5_CHUNK_ROWS = 10_000
HDF5_MAX_CHUNK_WIDTH = 32
HDF5_TILE_SHAPE = (256, 16)  # for a wider dataset, whose unwritten tiles cost no time or space
MAX_HEADER_LENGTH = 1 << 22
FORMULA_PREFIX = r"^[=+\-@\t\r]"
SIGNED_NUMBER = r"[+-]([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?"

# For each collection: its fields, each [events, objects], and the mask of the objects that are not padding.
type Collections = dict[str, tuple[ArrayDict, np.ndarray]]


def validate_output_paths(paths: Iterable[Path], sources: Iterable[Source]) -> None:
    input_ids = {source.path.stat()[1:3] for source in sources if source.path}  # inode and device
    for path in paths:
        if get_file_format(path) is None or path.suffix.lower() in (".gz", ".tsv") or path.is_dir():
            raise InputError(f"{path}: cannot be written. Pass a path that ends in .csv, .root, .h5 or .parquet.")
        if path.exists() and path.stat()[1:3] in input_ids:
            raise InputError(f"{path}: is an input, and would be overwritten. Write to another file.")


def hash_sources(sources: Iterable[Source]) -> str:
    """Return a digest that identifies `sources`: files by path, size and modification time, and arrays by content."""
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.fast = True  # Without the memo, the result is independent of object identity and no copy is retained.
    for source in sources:
        if source.path:
            inner_path = source.label.removeprefix(str(source.path))
            pickler.dump((str(source.path.resolve()), inner_path, get_file_version(source.path)))
        else:
            pickler.dump(source.label if source.url else source)
    return digest.hexdigest()


def read_written_columns(path: Path, trees: Iterable[str]) -> list[str]:
    """Return the column names of `path`, or an empty list unless `write_chunks` may have written it to `trees`."""
    with suppress(Exception):  # The libraries raise errors of any type for a file in another format.
        match get_file_format(path):
            case "ROOT":
                import uproot

                with path.open("rb") as stream, uproot.open(stream) as file:
                    (tree,) = file.keys(cycle=False)
                    return list(file[tree].keys()) if tree in trees else []
            case "HDF5":
                import h5py

                with path.open("rb") as stream, h5py.File(stream) as file:
                    file.visit((names := list[str]()).append)
                    names = [name for name in names if isinstance(file[name], h5py.Dataset)]
                    return names if all(file[name].chunks[0] == HDF5_CHUNK_ROWS for name in names) else []
            case "Parquet":
                import pyarrow.parquet

                schema = pyarrow.parquet.read_schema(path)
                return [] if schema.metadata else list(schema.names)
            case "CSV":
                with path.open(encoding="utf-8") as text:
                    return next(csv.reader([text.readline(MAX_HEADER_LENGTH)]))
    return []


def escape_csv_text(text: str) -> str:
    """Prefix an apostrophe to `text` if a spreadsheet would evaluate it as a formula. A number is left unchanged."""
    return f"'{text}" if re.match(FORMULA_PREFIX, text) and not re.fullmatch(SIGNED_NUMBER, text) else text


def prepend_passthrough_columns(table: ArrayDict, passthrough: ArrayDict) -> ArrayDict:
    """Return the `passthrough` columns followed by `table`. A conflicting name is prefixed with `input_`."""
    renamed: ArrayDict = {}
    for column, values in passthrough.items():
        name = column.replace("/", "_")
        while name in table or name in renamed:
            name = f"input_{name}"
        renamed[name] = values
    return renamed | table


def write_chunks(path: Path, chunks: Iterable[dict[str, Any]], *, tree: str) -> None:
    """Write one or more `chunks` of rows to `path`, with only one in memory at a time.

    The first, which may have no rows, defines the columns. A later one may have fewer objects in a collection.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with stage_file(path) as staging_path:
        match get_file_format(path):
            case "ROOT":
                _write_root(staging_path, chunks, tree)
            case "HDF5":
                _write_hdf5(staging_path, chunks)
            case file_format:
                _write_arrow(staging_path, chunks, is_parquet=file_format == "Parquet")


def append_collections(table: ArrayDict, collections: Collections, file_format: str | None) -> dict[str, Any]:
    """Add `collections` to `table`: as numbered columns for CSV and Parquet, lists for ROOT, and INPUTS for HDF5."""
    columns: dict[str, Any] = dict(table)
    for prefix, (fields, is_present) in collections.items():
        if file_format == "ROOT":
            import awkward as ak

            # Only trailing padding is removed, so that object indices remain valid.
            keep_mask = np.logical_or.accumulate(is_present[:, ::-1], axis=1)[:, ::-1]
            counts = keep_mask.sum(axis=1)
            columns[prefix] = ak.zip({name: ak.unflatten(values[keep_mask], counts) for name, values in fields.items()})
        elif file_format == "HDF5":
            columns |= {f"INPUTS/{prefix}/{name}": values for name, values in (fields | {"MASK": is_present}).items()}
        else:
            for index, (name, values) in itertools.product(range(is_present.shape[1]), fields.items()):
                columns[f"{prefix}{index}_{name}"] = np.ma.masked_array(values[:, index], ~is_present[:, index])
    return columns


def _to_csv_column(values: np.ndarray) -> Any:
    """Convert `values` to an Arrow array, with `escape_csv_text` applied to its text cells."""
    import pyarrow as pa

    column = pa.array(values)
    if values.dtype.kind not in "OSU" or column.type not in (pa.string(), pa.binary()):
        return column
    import pyarrow.compute as pc

    if not pc.any(pc.match_substring_regex(column, FORMULA_PREFIX)).as_py():
        return column
    return pa.array([text and escape_csv_text(text) for text in column.cast(pa.string()).to_pylist()], column.type)


def _write_arrow(path: Path, chunks: Iterable[ArrayDict], is_parquet: bool) -> None:
    import pyarrow as pa
    import pyarrow.csv

    to_array = pa.array if is_parquet else _to_csv_column
    batches = (pa.RecordBatch.from_arrays(list(map(to_array, chunk.values())), list(chunk)) for chunk in chunks)
    first_batch = next(batches)
    schema = first_batch.schema
    with path.open("wb") as file:
        if is_parquet:
            import pyarrow.parquet

            dictionary_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
            writer = pa.parquet.ParquetWriter(file, schema, use_dictionary=dictionary_columns)
        else:
            csv.writer(header := io.StringIO(), lineterminator="\n").writerow(map(escape_csv_text, schema.names))
            file.write(header.getvalue().encode())  # Arrow would quote every name
            writer = pa.csv.CSVWriter(file, schema, write_options=pa.csv.WriteOptions(include_header=False))
        with writer:
            for batch in itertools.chain([first_batch], batches):
                if batch.num_rows:
                    writer.write_batch(_add_missing_columns(batch, schema))


def _add_missing_columns(batch: Any, schema: Any) -> Any:
    """Add the missing columns of `schema` to `batch`. The added columns of one type share an array of nulls."""
    import pyarrow as pa

    if batch.num_columns == len(schema):
        return batch
    nulls = {data_type: pa.nulls(batch.num_rows, data_type) for data_type in set(schema.types)}
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return pa.RecordBatch.from_arrays([columns.get(field.name, nulls[field.type]) for field in schema], schema=schema)


class _DeferredErrorFile(io.FileIO):
    """A file that stores a write error instead of raising it. HDF5 crashes when it closes a file after one."""

    error: OSError | None = None

    def write(self, data: Buffer, /) -> int:
        remaining = memoryview(data).cast("B")
        byte_count = len(remaining)
        try:
            while remaining and not self.error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.error = error
        return byte_count

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0

    def raise_error(self) -> None:
        if self.error:
            raise self.error


def _write_hdf5(path: Path, chunks: Iterable[ArrayDict]) -> None:
    import h5py

    # Signals are deferred because an exception from a handler inside a file callback is also a write error to HDF5.
    with _DeferredErrorFile(path, "w+") as stream:
        with defer_signals():
            file = h5py.File(stream, "w", track_order=True)
        try:
            for chunk in chunks:
                with defer_signals():
                    for name, values in chunk.items():
                        _append_dataset(file, name, values)
                        stream.raise_error()
        finally:
            with defer_signals():
                file.close()
        stream.raise_error()


def _append_dataset(file: Any, name: str, values: np.ndarray) -> None:
    import h5py

    is_text = values.dtype.kind in "OU"
    row_shape = values.shape[1:]
    if name not in file:
        dtype = h5py.string_dtype() if is_text else values.dtype
        is_wide = values.ndim == 2 and values.shape[1] > HDF5_MAX_CHUNK_WIDTH
        chunk_shape = HDF5_TILE_SHAPE if is_wide else (HDF5_CHUNK_ROWS, *row_shape)
        max_shape = (None, *row_shape)
        file.create_dataset(name, (0, *row_shape), dtype, maxshape=max_shape, chunks=chunk_shape, compression="gzip")
    dataset = file[name]
    start = len(dataset)
    dataset.resize(start + len(values), axis=0)
    dataset[start:, *map(slice, row_shape)] = values.astype(object) if is_text else values


def _write_root(path: Path, chunks: Iterable[dict[str, Any]], tree_name: str) -> None:
    import awkward as ak
    import uproot

    tree = None
    # If uproot opens the path itself, a failed write leaves its file open and prints a traceback at exit.
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        for chunk in chunks:
            branches = {
                name: ak.Array(array.tolist() if isinstance(array, np.ndarray) and array.dtype.kind in "OU" else array)
                for name, array in chunk.items()
            }
            if tree is None:
                tree = file.mktree(tree_name, {name: values.type.content for name, values in branches.items()})
            for start in range(0, count_rows(branches), CHUNK_ROWS):
                tree.extend(take_rows(branches, slice(start, start + CHUNK_ROWS)))


def write_histograms(path: Path, histograms: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Write each pair of contents and edges as a TH1D. A slash in its name creates a directory."""
    import uproot

    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        for name, (contents, edges) in histograms.items():
            file[name] = contents.astype("float64"), edges
