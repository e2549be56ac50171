"""ROAD's HDF5 layout: a group of normal samples to train on, one to test on, and one for each fault."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from jetwright.arrays import ArrayDict
from reco.io.formats.source import IMAGE_RANKS, LABEL_COLUMNS, Source

NORMAL_GROUPS = ("train_data", "test_data")
FAULT_GROUP = "anomaly_data"
IMAGE = "data"
LABELS = "labels"
IS_TEST = "is_test_data"
CLASS_NAMES = {"signal", "sig", "background", "bkg", "qcd", "normal"}


def list_road_groups(file: h5py.File) -> list[str]:
    """Return the normal groups and then the fault groups alphabetically, or an empty list for another layout."""
    faults = file.get(FAULT_GROUP)
    classes = sorted(faults, key=str.lower) if isinstance(faults, h5py.Group) else []
    groups = [*NORMAL_GROUPS, *(f"{FAULT_GROUP}/{name}" for name in classes)]
    return [name for name in groups if isinstance(file.get(name), h5py.Group) and IMAGE in file[name]]


class RoadSource(Source):
    path: Path
    column_term = "dataset"

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path = path
        self.label = str(path)
        self.row_counts = {name: count for name in list_road_groups(file) if (count := len(file[name][IMAGE]))}
        if not self.row_counts:
            raise self.build_error("its groups contain no samples. Write the file again.")
        groups = [file[name] for name in self.row_counts]
        images = groups[0][IMAGE]
        if images.ndim not in IMAGE_RANKS:
            raise self.build_error(f"{images.name} has shape {images.shape}; expected [n, height, width, channels].")
        self.images = {IMAGE: images.shape[1:]}
        scalars = [name for name in groups[0] if all(getattr(group.get(name), "ndim", 0) == 1 for group in groups)]
        self.columns = list(dict.fromkeys([IMAGE, LABELS, IS_TEST, *scalars]))
        for name, row_count in self.row_counts.items():
            for column in self.columns:
                expected = (row_count, *self.images.get(column, ()))
                if column in file[name] and (shape := file[name][column].shape) != expected:
                    message = f"{name}/{column} has shape {shape}; expected {expected}. Write the file again."
                    raise self.build_error(message)

    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        names = [*numbers, *identifiers]
        chunk_size = self.get_chunk_size(names)
        with h5py.File(self.path) as file:
            for group, row_count in self.row_counts.items():
                for start in range(0, row_count, chunk_size):
                    rows = slice(start, min(start + chunk_size, row_count))
                    yield {name: _read_column(file[group], name, rows) for name in names}

    def format_row_location(self, row: int) -> str:
        starts = np.cumsum([0, *self.row_counts.values()])
        group_index = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{list(self.row_counts)[group_index]}, sample {row - starts[group_index]}"


def _read_column(group: h5py.Group, name: str, rows: slice) -> np.ndarray:
    if name == IS_TEST:
        return np.full(rows.stop - rows.start, group.name == f"/{NORMAL_GROUPS[1]}")
    values = read_dataset(group[name], rows) if name in group else np.full(rows.stop - rows.start, "")
    if name == LABELS and FAULT_GROUP in group.name:
        return np.where(values.astype(str) == "", posixpath.basename(group.name), values.astype(str))
    return values


def read_dataset(dataset: h5py.Dataset, rows: slice) -> np.ndarray:
    """Read `rows`. An enum of class labels is read as its member names, and any other enum as integers."""
    members = h5py.check_enum_dtype(dataset.dtype) if dataset.ndim == 1 else None
    if members and (
        posixpath.basename(dataset.name).lower() in LABEL_COLUMNS or CLASS_NAMES & set(map(str.lower, members))
    ):
        names = {value: name for name, value in members.items()}
        values, indices = np.unique(dataset[rows], return_inverse=True)
        return np.array([names.get(value, str(value)) for value in values.tolist()], str)[indices]
    return np.asarray(dataset.asstr("utf-8")[rows] if h5py.check_string_dtype(dataset.dtype) else dataset[rows])
