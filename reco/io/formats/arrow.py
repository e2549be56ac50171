"""Conversion of Arrow columns, from a Parquet file or from memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from reco.io.formats.source import Source


def validate_identifiers(source: Source, columns: Mapping[str, Any], identifiers: Sequence[str]) -> None:
    """Raise `InputError` if an Arrow column in `identifiers` has a null."""
    for name in identifiers:
        if isinstance(columns[name], pa.Array | pa.ChunkedArray) and columns[name].null_count:
            raise source.build_error(f"some events have no {name}. Fill in the missing values.")


def convert_arrow(column: pa.Array | pa.ChunkedArray) -> Any:
    """Return an awkward array for a nested column, and otherwise a NumPy array of the decoded values.

    A null becomes NaN in a numeric or boolean column, and the empty string in a text column.
    """
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        import awkward as ak

        return ak.from_arrow(column)
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        column = column.cast(pa.large_string()).fill_null("")
    elif pa.types.is_null(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
        column = column.cast(pa.float64())
    return np.asarray(column.to_numpy(zero_copy_only=False))
