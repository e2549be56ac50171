"""Reads the user's sample inputs for the parity check."""

import csv
import io
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jetwright.errors import ExportError

MAX_ROWS = 2048
CSV_DELIMITERS = ";,|:\t "  # in order of precedence

type UserSample = dict[str, np.ndarray] | list[np.ndarray]  # by input name, or in the inputs' order


def read_sample(sample: Any) -> UserSample:
    """Return the first `MAX_ROWS` rows of arrays or of a file, or an empty list if `sample` is None."""
    if isinstance(sample, str | os.PathLike):
        try:
            sample = _read_file(Path(sample))
        except Exception as error:  # each library raises other exception types for an invalid file
            raise ExportError(
                f"{sample}: cannot be read as a sample ({error}). Pass .npy, .npz or .h5 arrays named as the inputs, "
                "or a .csv or .parquet table with a header and only the input's columns."
            ) from error
    if isinstance(sample, Mapping):
        return {name: np.asarray(values[:MAX_ROWS]) for name, values in sample.items()}
    arrays = [] if sample is None else sample if isinstance(sample, list | tuple) else [sample]
    return [np.asarray(values[:MAX_ROWS]) for values in arrays]


def _read_file(path: Path) -> Any:
    match path.suffix.lower():
        case ".npy":
            return np.load(path, mmap_mode="r", allow_pickle=False)
        case ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
        case ".h5" | ".hdf5":
            import h5py

            with h5py.File(path) as file:
                return {name: item[:MAX_ROWS] for name, item in file.items() if getattr(item, "shape", None)}
        case ".parquet":
            import pyarrow.parquet

            return next(pyarrow.parquet.ParquetFile(path).iter_batches(MAX_ROWS)).to_pandas().to_numpy("float64")
        case ".csv":
            return _read_csv(path)
    raise ValueError("unknown file type")


def _read_csv(path: Path) -> np.ndarray:
    """The delimiter is detected in the numeric rows, because a column name may contain any character."""
    import pandas as pd

    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(itertools.islice(filter(str.strip, file), MAX_ROWS + 1))
    if len(lines) < 2:
        raise ValueError("it has no data rows")
    header, *rows = (line.strip(" \n") for line in lines)
    text = "\n".join(rows)
    delimiter = next((character for character in CSV_DELIMITERS if character in text), ",")
    table = pd.read_csv(io.StringIO(text), sep=delimiter, header=None, skipinitialspace=True)
    name_count = len(next(csv.reader([header], delimiter=delimiter, skipinitialspace=True)))
    if table.shape[1] > name_count:
        raise ValueError(f"split at {delimiter!r}, its rows have {table.shape[1]} fields and its header {name_count}")
    return table.dropna(how="all").to_numpy("float64")
