"""The file format that a path's suffix implies."""

import re
from pathlib import Path

FORMATS = {".root": "ROOT", ".h5": "HDF5", ".hdf5": "HDF5", ".hdf": "HDF5", ".parquet": "Parquet", ".pq": "Parquet"}
FORMATS |= dict.fromkeys((".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"), "CSV")
NUMERIC_SUFFIX = re.compile(r"(\.\d+)+$")  # grid jobs write NAME.root.1


def get_file_format(path: Path) -> str | None:
    return next((name for suffix, name in FORMATS.items() if path.name.lower().endswith(suffix)), None)


def strip_numeric_suffix(path: Path) -> Path:
    """Return `NAME.root` for the input `NAME.root.1`. `get_file_format` rejects the suffix, as outputs have none."""
    return path.parent / NUMERIC_SUFFIX.sub("", path.name)
